// The one queue of work on a provider's memory, which all its sessions share.
#pragma once

#include <c10/util/FunctionRef.h>

#include <atomic>
#include <functional>
#include <memory>

#include "runtime/library.h"

namespace torch_ort {

// A run on it returns before its work is done. The next may follow at once, and may be given the memory that
// the last has freed. All else that touches the memory waits first.
class Stream {
 public:
  // Null if the plugin has no streams.
  static std::unique_ptr<Stream> of(Ort::ConstEpDevice device);

  // `handle` is null if sessions are told of the stream by a provider option.
  Stream(OrtSyncStream* handle, std::function<void()> finish_work);

  // Calls `start` with the options that put a run on this stream. If that throws, it waits in any case.
  void run(c10::function_ref<void(const OrtRunOptions*)> start, bool waits);
  // Throws the error of any work that failed.
  void wait();

 private:
  Ort::RunOptions run_options_;
  std::function<void()> finish_work_;
  std::atomic<bool> is_busy_{false};
};

}  // namespace torch_ort
