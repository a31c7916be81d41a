// Lets some of ORT's graph optimizers run, and keeps all others off.
#pragma once

#include <string>
#include <vector>

#include "runtime/library.h"
#include "runtime/stats.h"

namespace torch_ort {

// Turns on the optimizers that are `allowed`, for a model whose largest constant has `nbytes`.
void allow_optimizers(Ort::SessionOptions& options, const std::vector<std::string>& allowed, size_t nbytes);

// For each optimizer that such sessions have run, how often it changed a graph since the first call of this.
Counts optimizer_changes();

}  // namespace torch_ort
