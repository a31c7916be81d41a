// What a flush asks of Python. The bindings set these hooks, each of which lets go of the Lock and may throw
// Interrupted.
#pragma once

#include <exception>

#include "execute/batch.h"
#include "execute/plan.h"
#include "runtime/stats.h"

namespace torch_ort {

inline Plan (*compile_plan)(const Batch& batch, const std::shared_ptr<Provider>& provider,
                            const Request& request);

// A warning if the nodes that a provider has taken and left of a new graph show that it does little. `log` is
// what it said meanwhile.
inline std::string (*review_nodes)(const std::shared_ptr<Provider>& provider,
                                   const std::pair<Counts, Counts>& nodes, const std::string& objection,
                                   const std::string& log);

// The error for a lone op whose check on data has failed, with the values at fault.
inline std::exception_ptr (*diagnose)(const Batch& batch, int check);

}  // namespace torch_ort
