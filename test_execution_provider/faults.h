// The mistakes that options plant in an op, so that a checker can be shown to find them.
#pragma once

#include <cmath>
#include <span>

#include "options.h"

namespace test_ep {

struct Faults {
  // `op` may be null. `fused` says whether another node computes one of this node's inputs.
  Faults(const Options& options, const Op* op, bool fused)
      : wrong(op && (options.wrong_result == op || (fused && options.wrong_when_fused == op))),
        loses_nan(op && options.wrong_on_nan == op),
        fails(options.fail == Failure::kRun) {}

  void fail_if_asked() const {
    if (fails) throw std::runtime_error(EP_NAME ": injected failure in a run (option fail=run).");
  }

  template <typename Number>
  void spoil(std::span<Number> result) const {
    if (!wrong && !loses_nan) return;
    for (Number& value : result) {
      if (loses_nan && std::isnan(value)) value = 0;
      // The error grows with the value, so that no relative tolerance hides it.
      if (wrong) value += 1 + (value < 0 ? -value : value);
    }
  }

  bool wrong, loses_nan, fails;
};

}  // namespace test_ep
