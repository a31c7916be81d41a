#include "kernel.h"

#include <cstring>

#include "../device_memory.h"

namespace test_ep::pretend {
namespace {

struct Buffer {
  Buffer(Api api, const OrtValue* tensor) {
    const void* start = nullptr;
    api.check(api.ort.GetTensorData(tensor, &start));
    api.check(api.ort.GetTensorSizeInBytes(tensor, &bytes));
    data = bytes ? const_cast<void*>(start) : nullptr;
  }

  template <typename Number>
  std::span<Number> as() const {
    return {static_cast<Number*>(data), bytes / sizeof(Number)};
  }

  void* data;
  size_t bytes = 0;
};

void plant(const Faults& faults, Dtype dtype, const Buffer& result) {
  switch (dtype) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT:
      return faults.spoil(result.as<float>());
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE:
      return faults.spoil(result.as<double>());
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32:
      return faults.spoil(result.as<int32_t>());
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64:
      return faults.spoil(result.as<int64_t>());
    default:
      return;
  }
}

std::vector<const char*> c_strings(const std::vector<std::string>& names) {
  std::vector<const char*> pointers;
  for (const std::string& name : names) pointers.push_back(name.c_str());
  return pointers;
}

}  // namespace

Kernel::Kernel(Api api, const Transfer& transfer, const Accelerator& provider, const OrtKernelInfo* node)
    : OrtKernelImpl{},
      api_(api),
      transfer_(transfer),
      operation_(provider.operation(node)),
      counted_as_(find_op(operation_.listing->type)),
      faults_(provider.faults(counted_as_, node)),
      outer_(signature_of(api, node)),
      inner_(computed_signature(operation_, outer_)),
      session_(provider.session(operation_, outer_)),
      rounds_(provider.traits().rounds_to_float16 && operation_.is_arithmetic),
      late_(provider.traits().stream) {
  if (!session_)
    throw std::runtime_error(EP_NAME " cannot compute a " + operation_.listing->type + " that it claimed.");
  ort_version_supported = ORT_API_VERSION;
  Compute = [](OrtKernelImpl* self, OrtKernelContext* context) noexcept {
    const auto& kernel = *static_cast<Kernel*>(self);
    return kernel.api_.guard([&] { kernel.run(context); });
  };
  Release = [](OrtKernelImpl* self) noexcept { delete static_cast<Kernel*>(self); };
}

// The inner session allocates its own results, so an output may be bound to an input's memory.
void Kernel::run(OrtKernelContext* context) const {
  faults_.fail_if_asked();
  Queue* queue = queue_of(api_, context, late_);

  std::vector<std::vector<float>> converted(outer_.inputs.size());
  std::vector<Owned<OrtValue>> owners;
  std::vector<const OrtValue*> inputs;
  std::vector<std::string> input_names, output_names;
  for (size_t i = 0; i < outer_.inputs.size(); ++i) {
    if (outer_.inputs[i] == kOmitted) continue;
    inputs.push_back(owners.emplace_back(read(queue, i, api_.input(context, i), converted[i])).get());
    input_names.push_back(input_name(i));
  }
  for (size_t i = 0; i < outer_.outputs.size(); ++i) {
    if (outer_.outputs[i] != kOmitted) output_names.push_back(output_name(i));
  }

  std::vector<OrtValue*> results(output_names.size());
  owners.reserve(owners.size() + results.size());
  api_.check(api_.ort.Run(session_, nullptr, c_strings(input_names).data(), inputs.data(), inputs.size(),
                          c_strings(output_names).data(), results.size(), results.data()));
  for (OrtValue* result : results) owners.emplace_back(result, api_.ort.ReleaseValue);

  for (size_t i = 0, next = 0; i < outer_.outputs.size(); ++i) {
    if (outer_.outputs[i] != kOmitted) write(queue, context, i, results[next++]);
  }
  if (counted_as_) ++counted_as_->runs;
  ++counters.kernels;
}

Owned<OrtValue> Kernel::read(Queue* queue, size_t index, const OrtValue* input,
                             std::vector<float>& converted) const {
  const Listing& listing = *operation_.listing;
  const bool on_device = !listing.is_host_input(index);
  Buffer buffer(api_, input);
  if (buffer.bytes > 0 && on_device != transfer_.is_on_device(input)) {
    throw std::invalid_argument(EP_NAME " needs input " + std::to_string(index) + " of " + listing.type +
                                (on_device ? " on the device." : " on the host."));
  }
  if (on_device) {
    if (listing.role != Role::kView && listing.role != Role::kMeasure)
      touch(queue, buffer.data, Access::kRead);
    buffer.data = device_memory::resolve(buffer.data, buffer.bytes);
  }

  const Dtype dtype = outer_.inputs[index];
  if (dtype != inner_.inputs[index]) {
    converted.resize(buffer.as<uint16_t>().size());
    widen(dtype, buffer.as<uint16_t>().data(), converted);
  } else if (rounds_ && on_device && dtype == kFloat32) {
    converted.assign(buffer.as<float>().begin(), buffer.as<float>().end());
    round_to_float16(converted);
  } else {
    return transfer_.wrap(buffer.data, buffer.bytes, api_.shape(input), dtype);
  }
  return transfer_.wrap(converted.data(), converted.size() * sizeof(float), api_.shape(input), kFloat32);
}

void Kernel::write(Queue* queue, OrtKernelContext* context, size_t index, OrtValue* result) const {
  OrtValue* output = api_.create_output(context, api_.shape(result), index);
  Buffer target(api_, output);
  if (operation_.listing->role == Role::kView) {
    const OrtValue* input = api_.input(context, 0);
    if (Buffer(api_, input).data != target.data) transfer_.copy_on(queue, input, output);
    return;
  }
  if (target.bytes == 0) return;
  if (transfer_.is_on_device(output)) {
    touch(queue, target.data, Access::kWrite);
    target.data = device_memory::resolve(target.data, target.bytes);
  }

  const Buffer source(api_, result);
  const Dtype dtype = outer_.outputs[index];
  plant(faults_, inner_.outputs[index], source);
  if (rounds_ && dtype == kFloat32) round_to_float16(source.as<float>());
  if (dtype != inner_.outputs[index]) return narrow(dtype, source.as<float>(), target.as<uint16_t>().data());
  std::memmove(target.data, source.data, target.bytes);
}

}  // namespace test_ep::pretend
