#include "device/autograd_threads.h"

#include <torch/csrc/autograd/engine.h>

#include <atomic>

#include "device/devices.h"

namespace torch_ort {
namespace {

std::atomic<bool> has_tensors{false};

// Never made. It only names what the engine keeps for its subclasses.
struct EngineParts : torch::autograd::Engine {
  static void catch_up(Engine& engine) {
    const bool has_started = engine.*&EngineParts::thread_pool_shared_ != nullptr;
    auto& queues = engine.*&EngineParts::device_ready_queues_;
    if (has_started && queues.empty()) (engine.*&EngineParts::start_device_threads)();
    // Devices of any type share the thread of their index. A GPU may have brought fewer than we need.
    while (has_started && queues.size() < kMaxDevices) queues.push_back(queues.front());
  }
};

}  // namespace

c10::DeviceIndex devices_for_autograd() { return has_tensors ? kMaxDevices : 0; }

void prepare_autograd() {
  [[maybe_unused]] static const bool once =
      (has_tensors = true, EngineParts::catch_up(torch::autograd::Engine::get_default_engine()), true);
}

}  // namespace torch_ort
