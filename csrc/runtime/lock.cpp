#include "runtime/lock.h"

#include <Python.h>

#include <mutex>

#include "runtime/library.h"

namespace torch_ort {
namespace {

std::recursive_mutex mutex;

}  // namespace

Lock::Lock() {
  check_not_forked();
  if (mutex.try_lock()) return;
  PyThreadState* state = PyGILState_Check() ? PyEval_SaveThread() : nullptr;
  mutex.lock();
  if (state) PyEval_RestoreThread(state);
}

Lock::~Lock() { mutex.unlock(); }

}  // namespace torch_ort
