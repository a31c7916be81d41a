// Counts of the work done, guarded by the Lock.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <string>

namespace torch_ort {

using Counts = std::map<std::string, int64_t>;

struct Stats {
  // Entries are zeroed and never erased, so a caller may keep a pointer to one.
  Counts ops, fallbacks, provider_nodes, cpu_nodes;
  // Sessions run without the Lock.
  std::atomic<int64_t> runs{0};
  int64_t sessions_created = 0, lowerings = 0;

  void reset() {
    for (Counts* counts : {&ops, &fallbacks, &provider_nodes, &cpu_nodes}) {
      for (auto& entry : *counts) entry.second = 0;
    }
    runs = sessions_created = lowerings = 0;
  }
};

inline Stats& stats() {
  static auto* all = new Stats;
  return *all;
}

}  // namespace torch_ort
