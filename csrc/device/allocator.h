// PyTorch's view of the device's memory.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>

#include "runtime/memory.h"

namespace torch_ort {

c10::DeviceAllocator& device_allocator();

// Memory is counted, and refused, when a storage is made, though it is allocated only when a value needs it.
void note_allocated(c10::DeviceIndex device, size_t nbytes);
void note_freed(c10::DeviceIndex device, size_t nbytes);

bool has_held_tensors(c10::DeviceIndex device);

// The share of the machine's memory that a device's tensors may take.
void set_memory_of(c10::DeviceIndex device, const Memory& memory);
void set_memory_fraction(c10::DeviceIndex device, double fraction);
double memory_fraction(c10::DeviceIndex device);

// Ordinary host memory, which is as fast to copy from as any, that remembers being asked for as pinned.
c10::Allocator& pinned_allocator();
bool is_pinned_pointer(const void* pointer);

}  // namespace torch_ort
