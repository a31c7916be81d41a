#include "execute/profiling.h"

#include <ATen/record_function.h>
#include <torch/csrc/autograd/profiler_kineto.h>

#include "runtime/node_timer.h"
#include "runtime/torch_versions.h"

namespace torch_ort {
namespace {

constexpr char kInRun[] = "ort::run/";

std::string event_for(const Record& record) { return kInRun + name_of(record.signature->definition->op); }

// Whether a profiler is on that takes events after they have ended.
bool takes_past_events() {
  using namespace torch::profiler::impl;
  return profilerType() == ActiveProfilerType::KINETO && !has_global_profiler();
}

}  // namespace

bool is_profiled() { return at::hasCallbacks(); }

void run_for_profiler(const Batch& batch, c10::function_ref<void()> run) {
  const c10::ArrayRef<const c10::IValue> no_inputs;
  RECORD_FUNCTION("ort::run", no_inputs);
  if (!guard.isActive()) return run();
  if (batch.records.size() == 1) {
    RECORD_FUNCTION(event_for(batch.records[0]), no_inputs);
    return run();
  }
  if (!takes_past_events() || !NodeTimer::is_available()) {
    for (const Record& record : batch.records) {
      RECORD_FUNCTION(event_for(record), no_inputs);
    }
    return run();
  }
  NodeTimer timer;
  run();
  for (const auto& [name, start, end] : timer.times()) {
    torch::autograd::profiler::reportBackendEventToActiveKinetoProfiler(
        start, end, /*debug_handle=*/-1, at::RecordScope::FUNCTION, kInRun + name, "ort");
  }
}

}  // namespace torch_ort
