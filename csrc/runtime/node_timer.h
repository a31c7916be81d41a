// Times each node of a run, with ORT's own profiler.
#pragma once

#include <c10/util/FunctionRef.h>

#include <vector>

#include "runtime/library.h"

namespace torch_ort {

// While one exists, it times the sessions that this thread runs.
class NodeTimer {
 public:
  struct Time {
    // The node's name, up to any '#'. After a run's last comes "(profiling)", for writing and reading these.
    std::string name;
    // Microseconds, on the clock of PyTorch's profiler.
    int64_t start, end;
  };

  NodeTimer() { active_ = this; }
  ~NodeTimer() { active_ = nullptr; }
  NodeTimer(const NodeTimer&) = delete;
  NodeTimer& operator=(const NodeTimer&) = delete;

  // ORT can profile a single run from 1.25 on.
  static bool is_available();
  static NodeTimer* active() { return active_; }

  // Calls `run` with the options that it must pass to ORT.
  void time(c10::function_ref<void(const OrtRunOptions*)> run);
  const std::vector<Time>& times() const { return times_; }

 private:
  void read_event(const std::string& line, int64_t origin);

  static inline thread_local NodeTimer* active_ = nullptr;
  std::vector<Time> times_;
};

}  // namespace torch_ort
