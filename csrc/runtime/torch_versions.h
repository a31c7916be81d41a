// All that differs between the headers of the supported releases of torch (torch_ort/versions.py).
#pragma once

#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/csrc/profiler/orchestration/observer.h>

namespace torch_ort {

// One of two values in 2.13, and later the lowest of several bits.
inline bool is_timed(c10::EventFlag flag) { return static_cast<int>(flag) & 1; }

// Whether a profiler watches all threads at once.
template <class State = torch::profiler::impl::ProfilerStateBase>
bool has_global_profiler() {
  if constexpr (requires { State::getGlobal(); }) {
    return State::getGlobal() != nullptr;
  } else {
    return State::get(/*global=*/true) != nullptr;
  }
}

}  // namespace torch_ort
