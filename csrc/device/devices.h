// The device indices and the providers bound to them.
#pragma once

#include <c10/core/Device.h>

#include <memory>

#include "runtime/provider.h"

namespace torch_ort {

inline constexpr c10::DeviceType kOrt = c10::DeviceType::PrivateUse1;
inline constexpr c10::DeviceIndex kMaxDevices = 8;

// The provider of a device. Throws if it has none. Needs the Lock.
const std::shared_ptr<Provider>& provider_of(c10::DeviceIndex device);

// Runs what is queued on the device, then binds it.
void bind(c10::DeviceIndex device, std::shared_ptr<Provider> provider);

void check_index(int64_t device);
void check_bound(c10::DeviceIndex device);
bool is_bound(c10::DeviceIndex device);

// The highest bound index plus one.
c10::DeviceIndex device_count();

// This thread's current device.
c10::DeviceIndex& current_device();

// `device`, or the current one if it is negative.
inline c10::DeviceIndex resolve(c10::DeviceIndex device) { return device < 0 ? current_device() : device; }

// The queues (record/submit.cpp) set these hooks. Other threads may take the Lock while they run.

// Runs what any thread has queued on a device, and names the cause for whoever asks why. Throws if an op of
// this thread has failed.
inline void (*flush)(c10::DeviceIndex device, const char* reason);

// Runs what is queued, and frees what only queued ops and outdated executables held. Errors wait for a flush.
inline void (*release_unused)(c10::DeviceIndex device);

}  // namespace torch_ort
