// The options that make the provider behave as a GPU or an NPU does.
#pragma once

#include "../api.h"

namespace test_ep::pretend {

struct Traits {
  bool all_ops = false, halves = false, rounds_to_float16 = false, fixed_sizes = false, stream = false;

  bool operator==(const Traits&) const = default;
};

// Throws for a value that makes no sense.
Traits read_traits(Api api, const OrtSessionOptions* session);

}  // namespace test_ep::pretend
