// Lets a tool see each session as ORT does: its model and settings, and what goes in and out of each run.
#pragma once

#include <c10/util/FunctionRef.h>

#include <functional>
#include <memory>

#include "runtime/session.h"

namespace torch_ort {

// A copy of an input, output or constant.
struct SeenTensor {
  std::string name;
  ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  std::vector<int64_t> shape;
  bool on_host = true;
  // Where it lay. An output that has an input's address is computed over it.
  const void* address = nullptr;
  // In host memory. Null for an output that is yet to be computed.
  Block contents;
  size_t nbytes = 0;
};

// Follows one session. Threads may call it at once, with or without the Lock.
class SessionWatcher {
 public:
  virtual ~SessionWatcher() = default;
  virtual void created(const Session& session) = 0;
  virtual void running(const std::vector<SeenTensor>& inputs, const std::vector<SeenTensor>& outputs) = 0;
  virtual void ran(const std::vector<SeenTensor>& outputs) = 0;
  // Its creation or a run threw.
  virtual void failed(const std::string& message) = 0;
};

// Called before a session is created. It returns null for one that is not to be followed.
using WatchSession = std::function<std::shared_ptr<SessionWatcher>(const Provider&, std::string_view model,
                                                                   const Session::Settings&,
                                                                   const std::vector<SeenTensor>& constants)>;

// Applies to sessions created from now on; an empty function ends it. Needs the Lock.
void watch_sessions(WatchSession watch);

// What a session holds while it is watched.
class Watched {
 public:
  // Null unless something watches. Needs the Lock.
  static std::shared_ptr<Watched> start(const Provider& provider, std::string_view model,
                                        const Session::Settings& settings);

  Watched(std::shared_ptr<SessionWatcher> watcher, Memory& memory)
      : watcher_(std::move(watcher)), memory_(memory) {}

  void create(const Session& session, c10::function_ref<void()> work) const;
  void run(std::span<const char* const> input_names, const OrtValue* const* inputs,
           std::span<const char* const> output_names, OrtValue** outputs,
           c10::function_ref<void()> work) const;

 private:
  void report_failure(c10::function_ref<void()> work) const;

  std::shared_ptr<SessionWatcher> watcher_;
  Memory& memory_;
};

}  // namespace torch_ort
