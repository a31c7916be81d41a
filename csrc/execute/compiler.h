// What a flush asks of Python. The bindings set these hooks, each of which lets go of the Lock and may throw
// Interrupted.
#pragma once

#include <exception>

#include "execute/batch.h"
#include "execute/plan.h"

namespace torch_ort {

// The storages in `frozen` slots become constants.
inline Plan (*compile_plan)(const Batch& batch, const std::shared_ptr<Provider>& provider,
                            const std::vector<int>& frozen, Sizes sizes);

// The error for a lone op whose check on data has failed, with the values at fault.
inline std::exception_ptr (*diagnose)(const Batch& batch, int check);

}  // namespace torch_ort
