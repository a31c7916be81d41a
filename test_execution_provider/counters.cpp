#include "counters.h"

#include "device_memory.h"
#include "ops.h"

namespace test_ep {

int64_t read_counter(std::string_view name) noexcept {
  if (name == "created_providers") return counters.created_providers;
  if (name == "live_providers") return counters.live_providers;
  if (name == "live_allocations") return counters.live_allocations;
  if (name == "live_bytes") return counters.live_bytes;
  if (name == "invalid_frees") return counters.invalid_frees;
  if (name == "copies_to_device") return counters.copies_to_device;
  if (name == "copies_to_host") return counters.copies_to_host;
  if (name == "copies_on_device") return counters.copies_on_device;
  if (name == "bytes_to_device") return counters.bytes_to_device;
  if (name == "bytes_to_host") return counters.bytes_to_host;
  if (name == "kernels") return counters.kernels;
  if (name == "streams") return counters.streams;
  if (name == "waits") return counters.waits;
  if (name == "races") return counters.races;
  if (name == "peak_bytes") return device_memory::take_peak_bytes();

  constexpr std::string_view kRuns = "runs.";
  const Op* op = name.starts_with(kRuns) ? find_op(name.substr(kRuns.size())) : nullptr;
  return op ? op->runs.load() : -1;
}

}  // namespace test_ep
