// Switches for the whole process, since backward runs on a thread of its own.
#pragma once

#include <atomic>

namespace torch_ort {

// How a flush runs. Tests force a stage that a loop would reach only in time.
enum class Stage { AsItRecurs, Alone, Fused, Frozen };

struct Modes {
  // Each is on while it is above zero.
  std::atomic<int> strict{0}, immediate{0};
  std::atomic<Stage> stage{Stage::AsItRecurs};
};

inline Modes& modes() {
  static Modes all;
  return all;
}

}  // namespace torch_ort
