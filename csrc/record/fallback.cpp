#include "record/fallback.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/native/CPUFallback.h>
#include <torch/library.h>

#include <set>

#include "device/generator.h"
#include "device/recovery.h"
#include "record/forms.h"
#include "record/modes.h"
#include "record/operands.h"
#include "record/overlap.h"
#include "record/spans.h"
#include "record/tape.h"
#include "runtime/lock.h"
#include "runtime/stats.h"

namespace torch_ort {
namespace {

using c10::IValue;

std::vector<at::Tensor> tensors_in(c10::ArrayRef<IValue> arguments) {
  std::vector<at::Tensor> tensors;
  for (const IValue& x : arguments)
    for_each_tensor(x, [&](const at::Tensor& tensor) { tensors.push_back(tensor); });
  return tensors;
}

void count(const std::string& name, const std::vector<at::Tensor>& tensors) {
  std::string dtypes;
  for (size_t i = 0; i < std::min<size_t>(tensors.size(), 8); ++i) {
    dtypes += c10::str(i ? ", " : "", c10::getDtypeNames(tensors[i].scalar_type()).first);
  }
  TORCH_CHECK_NOT_IMPLEMENTED(modes().strict == 0, name, "(", dtypes,
                              ") cannot run on ONNX Runtime, and strict ",
                              "mode forbids the fallback to PyTorch's CPU kernels.");
  static auto& warned = *new std::set<std::string>;
  Lock lock;
  ++stats().fallbacks[name];
  Recorder::spoil();
  if (warned.insert(name).second) {
    TORCH_WARN(name, "(", dtypes, ") cannot run on ONNX Runtime and falls back to PyTorch's CPU kernels.");
  }
}

c10::DeviceIndex common_device(const std::string& name, c10::ArrayRef<IValue> arguments) {
  std::optional<c10::Device> device = device_among(arguments);
  if (!device) return current_device();
  for (const at::Tensor& tensor : tensors_in(arguments)) {
    bool may_be_on_host = tensor.dim() == 0 || !(tensor.is_floating_point() || tensor.is_complex());
    if (!tensor.is_cpu() || !may_be_on_host) check_same_device(name, *device, tensor);
  }
  return device->index();
}

}  // namespace

void fall_back(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  fall_back_to(c10::DispatchKey::CPU, op, stack);
}

void fall_back_to(c10::DispatchKey key, const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  if (DryRun::active() && schema.is_mutable()) return finish(schema, *stack, {});
  if (schema.is_mutable()) OverlapRule(op, /*is_elementwise=*/false).check(*stack);
  std::string name = name_of(op);
  size_t first = stack->size() - schema.arguments().size();
  auto arguments = torch::jit::last(*stack, schema.arguments().size());
  c10::DeviceIndex device = common_device(name, arguments);
  count(name, tensors_in(arguments));
  // The device's generator, and not the CPU's, must decide what a random op draws.
  if (auto position = schema.argumentIndexWithName("generator")) {
    IValue& generator = (*stack)[first + *position];
    uint64_t seed = draw_key(generator.isNone() ? default_generator(device) : generator.toGenerator());
    generator = at::detail::createCPUGenerator(seed);
  }
  try {
    const Timed timed("fallback", name);
    at::native::cpu_fallback(op, stack, /*error_on_views=*/true, key);
  } catch (const std::exception& error) {
    if (!is_out_of_memory(error)) throw;
    abandon_step();
    throw out_of_memory(plain_message(error));
  }
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, m) { m.fallback(torch::CppFunction::makeFromBoxedFunction<fall_back>()); }

}  // namespace torch_ort
