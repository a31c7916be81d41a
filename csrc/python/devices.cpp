// Devices, providers, memory, modes and counts.
#include "device/devices.h"

#include "device/allocator.h"
#include "device/generator.h"
#include "device/recovery.h"
#include "device/tensors.h"
#include "python/bindings.h"
#include "python/in_compiler.h"
#include "record/copy.h"
#include "record/modes.h"
#include "record/submit.h"
#include "runtime/lock.h"
#include "runtime/session.h"

namespace torch_ort {
namespace {

using namespace py::literals;
using Locked = py::call_guard<Lock>;
using ReleasesGil = py::call_guard<py::gil_scoped_release>;

c10::DeviceIndex checked(int64_t device) {
  check_index(device);
  return static_cast<c10::DeviceIndex>(device);
}

// Autograd's thread frees a finished backward pass after its caller has moved on. That takes the GIL, which
// aborts the process if Python is exiting by then. An empty pass on each device returns only after that is
// done.
void wait_for_autograd() {
  for (c10::DeviceIndex device = 0; device < kMaxDevices && !is_bad_fork(); ++device) {
    if (!is_bound(device) || !has_held_tensors(device)) continue;
    try {
      at::AutoGradMode enabled(true);
      at::Tensor leaf = make_tensor(device, {0}, {1}, at::kFloat).requires_grad_();
      leaf.backward(leaf.detach());
    } catch (
        const c10::Error&) {  // Autograd refuses to run in some forked children, and then has no threads.
    }
  }
}

// Whether a tensor has no value because of an error that has been raised.
bool is_lost(const at::Tensor& tensor) {
  if (tensor.is_privateuseone() && tensor.is_sparse()) return is_lost(tensor._values());
  if (!tensor.is_privateuseone() || !tensor.has_storage() ||
      tensor.unsafeGetTensorImpl()->is_python_dispatch())
    return false;
  const FailurePtr& failure = buffer_of(tensor.storage()).failure;
  return failure && failure->was_raised;
}

void recover(const char* function) {
  py::gil_scoped_acquire gil;
  try {
    const WithoutDynamo without_dynamo;
    py::module_::import("torch_ort.recovery").attr(function)();
  } catch (py::error_already_set& error) {
    error.discard_as_unraisable(function);  // The error in hand matters more.
  }
}

std::pair<std::string, Options> path_and_defaults(const std::string& name) {
  const Plugin* plugin = find_plugin(name);
  return plugin ? std::pair(plugin->path, plugin->defaults) : std::pair<std::string, Options>();
}

py::dict copy_of_stats() {
  auto used = [](Counts counts) {
    std::erase_if(counts, [](const auto& entry) { return entry.second == 0; });
    return counts;
  };
  const Stats& all = stats();
  return py::dict("ops"_a = used(all.ops), "fallbacks"_a = used(all.fallbacks), "runs"_a = all.runs.load(),
                  "sessions_created"_a = all.sessions_created, "lowerings"_a = all.lowerings,
                  "provider_nodes"_a = used(all.provider_nodes), "cpu_nodes"_a = used(all.cpu_nodes));
}

}  // namespace

void bind_devices(py::module_& m) {
  forget_lost_gradients = [] { recover("forget_lost_gradients"); };
  abandon_step = [] { recover("abandon_step"); };

  m.attr("MAX_DEVICES") = int{kMaxDevices};
  m.def("set_library_path", set_library_path);
  m.def("library_path", runtime_path);
  m.def("is_runtime_loaded", is_runtime_loaded);
  m.def("set_limits", set_limits);
  m.def("thread_count", thread_count, Locked());
  m.def("runtime_version", runtime_version);
  m.def("is_bad_fork", is_bad_fork);

  m.def("register_plugin", register_plugin, Locked(), "name"_a, "path"_a, "defaults"_a, "entry_symbol"_a,
        "is_bridged"_a = false);
  m.def("plugin_of", path_and_defaults, Locked());
  m.def("available_providers", available_providers, Locked());
  m.def("acquire_provider", acquire_provider, Locked());
  m.def("share_stream", [](Provider& provider) { provider.share_stream(); }, Locked());
  m.def(
      "joins_nodes",
      [](const Provider& provider, const std::string& model) {
        return Session(provider, model, {.counted = false}).joins_nodes();
      },
      Locked());
  m.def("cpu_provider", cpu_provider, Locked());
  m.def("clear_provider_pool", clear_provider_pool, Locked());
  m.def("provider_of", [](int64_t device) { return provider_of(checked(device)); }, Locked());
  m.def("bind", [](int64_t device, std::shared_ptr<Provider> to) { bind(checked(device), std::move(to)); });
  m.def("check_index", check_index);
  m.def("is_bound", [](int64_t device) { return is_bound(checked(device)); });
  m.def("device_count", [] { return int{device_count()}; });
  m.def("current_device", [] { return int{current_device()}; });
  m.def("exchange_device",
        [](int64_t device) { return int{std::exchange(current_device(), checked(device))}; });
  m.def("default_generator", [](int64_t device) { return default_generator(checked(device)); });

  m.def(
      "flush", [](int64_t device, const std::string& reason) { flush(checked(device), reason.c_str()); },
      ReleasesGil());
  m.def(
      "flush_own",
      [](int64_t device, const std::string& reason) { flush_own(checked(device), reason.c_str()); },
      ReleasesGil());
  m.def(
      "flush_as_one_call",
      [](int64_t device, const std::string& reason) { flush_as_one_call(checked(device), reason.c_str()); },
      ReleasesGil());
  m.def("is_lost", is_lost, Locked());
  m.def("require_value", require_value, ReleasesGil());
  m.def("refuse_allocations", refuse_allocations);

  m.def("set_memory_fraction",
        [](int64_t device, double share) { set_memory_fraction(checked(device), share); });
  m.def("memory_fraction", [](int64_t device) { return memory_fraction(checked(device)); });
  m.def("wait_for_autograd", wait_for_autograd, ReleasesGil());
  m.def("share", share);
  m.def("borrow", borrow);

  m.def("add_to_strict", [](int step) { return modes().strict += step; });
  m.def("add_to_immediate", [](int step) { return modes().immediate += step; });
  m.def("exchange_stage", [](int stage) { return static_cast<int>(modes().stage.exchange(Stage{stage})); });
  m.def("stats", copy_of_stats, Locked());
  m.def("reset_stats", [] { stats().reset(); }, Locked());
}

}  // namespace torch_ort
