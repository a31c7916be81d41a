#include "python/in_compiler.h"

namespace torch_ort {
namespace {

constexpr int kFramesToCompile = 1000;

// Both settings are the whole interpreter's, so the first thread in saves them and the last one out restores
// them. The GIL guards this.
struct Settings {
  int users = 0;
  bool was_collecting = false;
  int own_limit = 0, raised_limit = -1;

  void count_users(int change) {
    // A finalizer that the collector ran here could use the device in the middle of a flush.
    if (users == 0) was_collecting = PyGC_Disable();
    // If the program has set a limit meanwhile, that is the one to go back to.
    if (users == 0 || Py_GetRecursionLimit() != raised_limit) own_limit = Py_GetRecursionLimit();
    users += change;
    // A read that works on cpu must work here, however deep the program's own calls go.
    raised_limit = std::min<int64_t>(own_limit + int64_t{users} * kFramesToCompile, INT_MAX);
    Py_SetRecursionLimit(raised_limit);
    if (users == 0 && was_collecting) PyGC_Enable();
  }
} settings;

thread_local int users_on_this_thread = 0;

}  // namespace

void WithoutDynamo::find_hook() {
  py::object frames = py::module_::import("torch").attr("_C").attr("_dynamo").attr("eval_frame");
  set_callback_ = py::object(frames.attr("set_eval_frame")).release();
}

WithoutDynamo::WithoutDynamo() : callback_(set_callback_(py::none())) {}

WithoutDynamo::~WithoutDynamo() {
  if (!callback_.is_none()) set_callback_(callback_);
}

InCompiler::InCompiler() {
  ++users_on_this_thread;
  settings.count_users(+1);
  without_dynamo_.emplace();
}

InCompiler::~InCompiler() {
  without_dynamo_.reset();
  --users_on_this_thread;
  settings.count_users(-1);
}

void InCompiler::forget_other_threads() { settings.count_users(users_on_this_thread - settings.users); }

}  // namespace torch_ort
