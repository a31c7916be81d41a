// Switches for the whole process, since backward runs on a thread of its own.
#pragma once

#include <atomic>

namespace torch_ort {

// Each is on while it is above zero.
struct Modes {
  std::atomic<int> strict{0}, immediate{0};
};

inline Modes& modes() {
  static Modes all;
  return all;
}

}  // namespace torch_ort
