// Takes PyTorch's OpenMP threads off the cores: after each parallel op they spin for milliseconds.
#pragma once

#include <atomic>
#include <cstddef>
#include <optional>
#include <vector>

namespace torch_ort {

// The processors that OpenMP binds its threads to, if it was told to bind them.
std::vector<int> openmp_processors();

// Ends the threads, if there are any; the next parallel op starts them again. Where that keeps happening, and
// `may_hold`, they are held asleep instead, which is cheaper for a whole step but dearer for each single op.
// One within another does nothing.
class QuietOpenMp {
 public:
  explicit QuietOpenMp(bool may_hold);
  ~QuietOpenMp();
  QuietOpenMp(const QuietOpenMp&) = delete;
  QuietOpenMp& operator=(const QuietOpenMp&) = delete;

  // If so, the calling thread is in a parallel region, and PyTorch's ops run on it alone.
  bool holds() const { return held_; }

 private:
  bool is_outermost_;
  std::atomic<int> held_{0};
  std::optional<size_t> threads_before_;
};

}  // namespace torch_ort
