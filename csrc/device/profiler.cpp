// What `torch.profiler` asks of an accelerator. Without it, the default profile logs an error for every op.
#include <c10/util/ApproximateClock.h>
#include <torch/csrc/profiler/stubs/base.h>

#include "device/devices.h"

namespace torch_ort {
namespace {

using torch::profiler::impl::ProfilerVoidEventStub;

// A run keeps the calling thread until it ends, so its time is the host time of `ort::run`, and no op has a
// device time of its own. Recording must not flush: that would profile other graphs than those that run.
struct Stubs final : torch::profiler::impl::ProfilerStubs {
  bool enabled() const override { return true; }

  void record(c10::DeviceIndex* device, ProfilerVoidEventStub*, int64_t* cpu_ns) const override {
    if (device) *device = current_device();
    if (cpu_ns) *cpu_ns = c10::getTime();
  }

  float elapsed(const ProfilerVoidEventStub*, const ProfilerVoidEventStub*) const override { return 0; }
  void onEachDevice(std::function<void(int)> call) const override { call(current_device()); }
  void synchronize() const override {}
  void mark(const char*) const override {}
  void rangePush(const char*) const override {}
  void rangePop() const override {}
};

const bool stubs_registered = (torch::profiler::impl::registerPrivateUse1Methods(new Stubs), true);

}  // namespace
}  // namespace torch_ort
