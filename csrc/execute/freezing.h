// Decides when the weights of a sequence are worth making constants. All here needs the Lock.
#pragma once

#include "execute/run.h"

namespace torch_ort {

struct Frozen;

// Watches the weights that one executable is run with.
class Freezer {
 public:
  explicit Freezer(const Plan& plan);

  // Notes a run. Returns the slots whose contents have stayed the same for long enough, if they are worth it.
  std::vector<int> steady_weights(const Batch& batch);

  // The executable with the weights of `batch` built in, if it exists or is now due. If building it throws,
  // the next try comes later or, unless memory ran out, never.
  Choice choose(const Batch& batch, const std::shared_ptr<Provider>& provider);

 private:
  Choice freeze(const Batch& batch, const std::shared_ptr<Provider>& provider, const std::vector<int>& slots);
  bool may_have(const Batch& batch, const std::vector<int>& slots);

  std::vector<int> weights_;
  bool has_fixed_sizes_;
  // For each weight: the version last seen, and for how many runs since it has stayed the same.
  std::vector<std::pair<uint64_t, int64_t>> history_;
  int64_t patience_;
  std::shared_ptr<Frozen> frozen_;
  // While another executable has the weights: this one's runs since it last looked, the other's count then,
  // and how many it waits between looks.
  int64_t runs_without_ = 0, runs_of_holders_ = 0, wait_for_holders_;
  Sizes sizes_ = Sizes::Symbolic;
  bool is_building_ = false;
};

// An executable for one run, in which all that the batch reads and does not write is constant.
Choice with_all_constant(const Batch& batch, const std::shared_ptr<Provider>& provider);

// Frees the executables whose constants have since been changed or freed.
void drop_stale_constants();

}  // namespace torch_ort
