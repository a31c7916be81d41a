// `torch.distributed` on the device: each collective runs on copies in host memory, which gloo can carry.
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

#include <mutex>
#include <span>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>

#include "device/devices.h"

namespace torch_ort {
namespace {

using c10::IValue;

// `value` with `change` applied to each tensor, in lists of any depth.
template <class Change>
IValue map_tensors(const IValue& value, const Change& change) {
  if (value.isTensor()) return change(value.toTensor());
  if (!value.isList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const IValue& item : value.toListRef()) list.push_back(map_tensors(item, change));
  return list;
}

// The host's copies of one collective's tensors.
class Staging {
 public:
  IValue to_host(const IValue& argument, bool is_read, bool is_written) {
    at::AutoDispatchBelowADInplaceOrView no_autograd;
    return map_tensors(argument, [&](const at::Tensor& tensor) {
      if (!tensor.defined() || !tensor.is_privateuseone()) return tensor;
      TORCH_CHECK(tensor.layout() == c10::kStrided, "Collectives on ort take only strided tensors.");
      at::Tensor host = at::empty(tensor.sizes(), tensor.scalar_type());
      if (is_read) host.copy_(tensor);
      if (is_written) written_.push_back({tensor, host});
      return host;
    });
  }

  // `result` with the caller's tensors in place of their copies.
  IValue to_device(const IValue& result) const {
    return map_tensors(result, [&](const at::Tensor& tensor) {
      auto found =
          std::ranges::find_if(written_, [&](const Pair& pair) { return pair.host.is_same(tensor); });
      return found == written_.end() ? tensor : found->device;
    });
  }

  // Only the first call writes: by a second, the tensors may hold newer values.
  void write_back() {
    std::lock_guard lock(mutex_);
    if (is_written_back_) return;
    at::AutoDispatchBelowADInplaceOrView no_autograd;
    for (const Pair& pair : written_) pair.device.copy_(pair.host);
    is_written_back_ = true;
  }

 private:
  struct Pair {
    at::Tensor device, host;
  };

  std::vector<Pair> written_;
  std::mutex mutex_;
  bool is_written_back_ = false;
};

// Writes the results to the device before anyone learns that the collective has ended.
class StagedWork final : public c10d::Work {
 public:
  StagedWork(c10::intrusive_ptr<Work> on_host, std::shared_ptr<Staging> staging)
      : Work(-1, on_host->retrieveOpType()), on_host_(std::move(on_host)), staging_(std::move(staging)) {}

  bool wait(std::chrono::milliseconds timeout) override {
    bool is_done = on_host_->wait(timeout);
    if (is_done) staging_->write_back();
    return is_done;
  }

  bool isCompleted() override {
    bool is_done = on_host_->isCompleted();
    if (is_done && on_host_->isSuccess()) staging_->write_back();
    return is_done;
  }

  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    auto future = on_host_->getFuture();
    auto finish = [staging = staging_](c10::ivalue::Future& done) {
      IValue value = done.value();  // Throws if the collective failed.
      staging->write_back();
      return staging->to_device(value);
    };
    return future->then(finish, future->elementType());
  }

  std::vector<at::Tensor> result() override {
    IValue on_host = on_host_->result();
    staging_->write_back();
    return staging_->to_device(on_host).toTensorVector();
  }

  bool isSuccess() const override { return on_host_->isSuccess(); }
  std::exception_ptr exception() const override { return on_host_->exception(); }
  int sourceRank() const override { return on_host_->sourceRank(); }
  uint64_t getSequencenumber() const override { return on_host_->getSequencenumber(); }
  void abort() override { on_host_->abort(); }

 private:
  c10::intrusive_ptr<Work> on_host_;
  std::shared_ptr<Staging> staging_;
};

// PyTorch's kernel for a key passes any tensors to the group's backend for that key's device. A bare
// `init_process_group()` lists gloo under ort alone, and "cpu:gloo" under cpu alone.
c10::DispatchKeySet route_for_host_tensors(const c10d::ProcessGroup& group) {
  auto devices = group.getDeviceTypes();
  auto has = [&](c10::DeviceType type) { return std::ranges::count(devices, type, &c10::Device::type) > 0; };
  return c10::DispatchKeySet(has(kOrt) && !has(c10::kCPU) ? c10::DispatchKey::PrivateUse1
                                                          : c10::DispatchKey::CPU);
}

void run_collective(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  auto arguments = std::span(*stack).last(schema.arguments().size());
  auto group =
      arguments[schema.argumentIndexWithName("process_group").value()].toCustomClass<c10d::ProcessGroup>();
  keys = keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect);
  c10::DispatchKey key = keys.highestPriorityTypeId();
  if (key != c10::DispatchKey::PrivateUse1) {
    return op.redispatchBoxed(key == c10::DispatchKey::CPU ? route_for_host_tensors(*group) : keys, stack);
  }
  // The schemas do not mark what is written. It is the first argument, of the ops that end in an underscore.
  auto staging = std::make_shared<Staging>();
  for (size_t i = 0; i < arguments.size(); ++i) {
    bool is_read = !schema.arguments()[i].name().starts_with("output");
    arguments[i] =
        staging->to_host(arguments[i], is_read, /*is_written=*/i == 0 && schema.name().ends_with('_'));
  }
  op.redispatchBoxed(route_for_host_tensors(*group), stack);
  for (IValue& result : std::span(*stack).last(schema.returns().size())) result = staging->to_device(result);
  if (auto work = stack->back().toCustomClass<c10d::Work>()) {
    stack->back() = c10::intrusive_ptr<c10d::Work>(c10::make_intrusive<StagedWork>(std::move(work), staging));
  }
}

// PyTorch has the PrivateUse1 kernels of these ops, and every call passes BackendSelect just before them.
TORCH_LIBRARY_IMPL(c10d, BackendSelect, m) {
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name :
       dispatcher.getRegistrationsForDispatchKey(c10::DispatchKey::PrivateUse1)) {
    if (name.getNamespace() == "c10d")
      m.impl(c10::toString(name).c_str(), torch::CppFunction::makeFromBoxedFunction<run_collective>());
  }
}

// DistributedDataParallel warns if it cannot time its phases.
struct HostTimer final : c10d::Timer {
  explicit HostTimer(c10::Device) {}

  std::optional<int64_t> measureDifference(Event start, Event end) override {
    auto from = getTimestamp(start), to = getTimestamp(end);
    return from && to && *to >= *from ? std::optional(*to - *from) : std::nullopt;
  }
};

using c10d::RegistererTimerRegistry;
using c10d::TimerRegistry;
C10_REGISTER_TYPED_CLASS(TimerRegistry, kOrt, HostTimer)

}  // namespace
}  // namespace torch_ort
