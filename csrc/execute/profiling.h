// What `torch.profiler` sees of a run.
#pragma once

#include "execute/batch.h"

namespace torch_ort {

// Whether anything listens for this thread's ops.
bool is_profiled();

// Calls `run`, which runs `batch`, as an event "ort::run" that holds one for each of its kernels.
void run_for_profiler(const Batch& batch, c10::function_ref<void()> run);

}  // namespace torch_ort
