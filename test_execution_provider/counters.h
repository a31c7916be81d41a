// What the library has done and still holds, over all its registrations, for tests to read.
#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

namespace test_ep {

using Counter = std::atomic<int64_t>;

struct Counters {
  Counter created_providers, live_providers;
  Counter live_allocations, live_bytes, invalid_frees;
  Counter copies_to_device, copies_to_host, copies_on_device;
  Counter bytes_to_device, bytes_to_host;
  Counter kernels, streams, waits, races;
};

inline Counters counters;

// The value of a counter listed in README.md, or -1 for any other name.
int64_t read_counter(std::string_view name) noexcept;

}  // namespace test_ep
