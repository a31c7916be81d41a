#include "execute/allowance.h"

namespace torch_ort {
namespace {

// In microseconds.
constexpr int64_t kFullAllowance = 700'000, kBuildingSession = 3000, kBuildingOp = 800, kRunningOp = 5;
constexpr int64_t kBytesPerMicrosecond = 4000;
constexpr int64_t kWorkPerAllowance = 8;
// What has recurred this often at an even pace is in a loop that is taken to go on.
constexpr int64_t kEvenRunsToWait = 8;
// A loop in which fewer than one in so many ops find no graph has little more to gain.
constexpr int64_t kOpsPerMiss = 16;

int64_t allowance = kFullAllowance, ops_seen = 0, ops_missed = 0;

int64_t overhead_of(std::span<const Record> records) {
  int64_t bytes = 0;
  for (const Record& record : records) bytes += record.written_bytes;
  return kRunningOp * records.size() + bytes / kBytesPerMicrosecond;
}

}  // namespace

void Regret::add_run(const Batch& batch) {
  ++runs, microseconds += overhead_of(batch.records);
  const int64_t gap = ops_seen - std::exchange(last_seen, ops_seen);
  ops_missed += batch.records.size();
  is_rare = kOpsPerMiss * (ops_missed - std::exchange(last_missed, ops_missed)) < gap;
  if (gap > 0) even_runs += gap == std::exchange(last_gap, gap);
}

bool pay_for_graph(const Batch& batch, const Regret& regret) {
  const int64_t price = kBuildingSession + kBuildingOp * batch.records.size();
  if (regret.microseconds >= price || regret.even_runs >= kEvenRunsToWait) return true;
  if (allowance <= 0 || regret.is_rare) return false;
  allowance -= price;
  return true;
}

void earn_allowance(std::span<const Record> records) {
  ops_seen += records.size();
  if (allowance < kFullAllowance) allowance += overhead_of(records) / kWorkPerAllowance;
}

void renew_allowance() { allowance = kFullAllowance; }

}  // namespace torch_ort
