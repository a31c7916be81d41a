// The cache of executables, which decides when a sequence of ops is worth a graph. All here needs the Lock,
// and lets it go to build.
#pragma once

#include "execute/run.h"

namespace torch_ort {

// The executable that has been built for `batch`, if any, with no constants.
Choice already_built(const Batch& batch, Provider& provider);

// The executable for a lone op, built if need be.
Choice choose_for_op(const Batch& batch, const std::shared_ptr<Provider>& provider);

// The executable for a sequence, or none if it has not recurred yet or, if it `must_pay`, is not yet worth
// one.
Choice choose_for_sequence(const Batch& batch, const std::shared_ptr<Provider>& provider, bool must_pay);

}  // namespace torch_ort
