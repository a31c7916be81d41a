// How much of the machine this process may use.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>

namespace torch_ort {

// A container's limits, which torch_ort/cgroups.py reads at import.
void set_limits(std::optional<size_t> memory, std::optional<int> processors);

// Physical memory and swap, or the container's limit if that is lower.
size_t host_capacity();

// What the process holds in memory, less the files that it maps.
size_t resident_bytes();

// The size of ORT's pool: PyTorch's count of threads, cut to the processors at hand. Its threads spin, so
// any more would take the time of those that have work.
int thread_count();

// Calls `start_threads` with the affinity of the process. OMP_PROC_BIND narrows the main thread's to one
// core.
void on_all_processors(const std::function<void()>& start_threads);

}  // namespace torch_ort
