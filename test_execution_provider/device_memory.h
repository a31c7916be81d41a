// The pretend device's memory: host blocks that can be reached only through opaque handles.
#pragma once

#include <cstddef>
#include <cstdint>

namespace test_ep::device_memory {

// A handle to `bytes` of memory, which faults if dereferenced; null if `bytes` is 0 or memory has run out.
void* allocate(size_t bytes) noexcept;

void release(void* handle) noexcept;

// The most bytes that were live at once since the last call.
int64_t take_peak_bytes() noexcept;

// The first `bytes` behind a handle. Throws unless allocate() returned that very handle, for at least as
// many.
void* resolve(const void* handle, size_t bytes);

}  // namespace test_ep::device_memory
