// Decides when a sequence of ops is worth a graph, and when its weights are worth making constants.
#pragma once

#include "dispatch/program.h"

namespace torch_ort {

struct Choice {
  std::shared_ptr<Program> program;
  bool is_new = false, is_frozen = false;
};

// The program for a lone op, built if need be.
Choice program_for_op(const Batch& batch, const std::shared_ptr<Provider>& provider);

// The program for a sequence, or none if it has not recurred yet.
Choice program_for_sequence(const Batch& batch, const std::shared_ptr<Provider>& provider);

// Frees the programs whose constants have since been changed or freed.
void drop_stale_constants();

}  // namespace torch_ort
