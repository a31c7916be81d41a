// Shows sessions to a watcher in Python (torch_ort/testing/conformance/journal.py).
// It takes the GIL in each run, so use it within `capture`, which keeps runs off the side thread.
#include "runtime/watch.h"

#include "python/bindings.h"
#include "python/in_compiler.h"
#include "runtime/types.h"

namespace torch_ort {
namespace {

py::list seen_as_list(const std::vector<SeenTensor>& tensors) {
  py::list list;
  for (const SeenTensor& seen : tensors) {
    const bool is_typed = seen.type != ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
    list.append(py::make_tuple(seen.name, is_typed ? py::cast(scalar_type(seen.type)) : py::none(),
                               seen.shape, seen.on_host, reinterpret_cast<uintptr_t>(seen.address),
                               seen.contents ? py::bytes(seen.contents.data(), seen.nbytes) : py::bytes()));
  }
  return list;
}

class PythonWatcher : public SessionWatcher {
 public:
  explicit PythonWatcher(py::object watcher) : watcher_(watcher.release()) {}

  // A session may end on any thread, in a forked child, or after Python has.
  ~PythonWatcher() override {
    if (!Py_IsInitialized() || is_bad_fork()) return;
    py::gil_scoped_acquire gil;
    watcher_.dec_ref();
  }

  void created(const Session& session) override {
    InCompiler in_python;
    watcher_.attr("created")(session.provider_nodes(), session.cpu_nodes());
  }

  void running(const std::vector<SeenTensor>& inputs, const std::vector<SeenTensor>& outputs) override {
    InCompiler in_python;
    watcher_.attr("running")(seen_as_list(inputs), seen_as_list(outputs));
  }

  void ran(const std::vector<SeenTensor>& outputs) override {
    InCompiler in_python;
    watcher_.attr("ran")(seen_as_list(outputs));
  }

  void failed(const std::string& message) override {
    InCompiler in_python;
    watcher_.attr("failed")(py::bytes(message).attr("decode")("utf-8", "replace"));
  }

 private:
  py::handle watcher_;
};

WatchSession watch_with(py::object function) {
  return [held = hold(std::move(function))](const Provider& provider, std::string_view model,
                                            const Session::Settings& settings,
                                            const std::vector<SeenTensor>& constants) {
    using namespace py::literals;
    InCompiler in_python;
    py::object watcher =
        (*held)("provider"_a = provider.name(), "model"_a = py::bytes(model.data(), model.size()),
                "constants"_a = seen_as_list(constants), "optimizers"_a = settings.optimizers,
                "kernel_domain"_a = settings.kernel_domain, "deterministic"_a = settings.deterministic,
                "counted"_a = settings.counted, "options"_a = settings.options);
    return watcher.is_none() ? nullptr : std::make_shared<PythonWatcher>(std::move(watcher));
  };
}

}  // namespace

void bind_watch(py::module_& m) {
  m.def("watch_sessions", [](py::object function) {
    WatchSession watch = function.is_none() ? WatchSession() : watch_with(std::move(function));
    Lock lock;
    watch_sessions(std::move(watch));
  });
}

}  // namespace torch_ort
