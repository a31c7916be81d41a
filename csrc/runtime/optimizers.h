// Which of ORT's graph optimizers may run. Each keeps a graph's results; all others are off.
#pragma once

#include "runtime/library.h"
#include "runtime/stats.h"

namespace torch_ort {

// Turns on the allowed optimizers up to `level`, for a model whose largest constant has `nbytes`.
void allow_optimizers(Ort::SessionOptions& options, GraphOptimizationLevel level, size_t nbytes);

// For each optimizer that such sessions have run, how often it changed a graph since the first call of this.
Counts& optimizer_changes();

}  // namespace torch_ort
