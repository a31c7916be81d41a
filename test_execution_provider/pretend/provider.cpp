#include "provider.h"

#include <algorithm>
#include <optional>

#include "../node.h"
#include "stream.h"

namespace test_ep::pretend {
namespace {

using Values = std::vector<const OrtValueInfo*>;

// Null if ORT has inferred none.
const OrtTypeInfo* type_of(Api api, const OrtValueInfo* value) {
  const OrtTypeInfo* type = nullptr;
  api.ort.ReleaseStatus(api.ort.GetValueInfoTypeInfo(value, &type));
  return type;
}

// Nothing if one of the values is no tensor of numbers.
std::optional<std::vector<Dtype>> dtypes_of(Api api, const Values& values) {
  std::vector<Dtype> dtypes;
  for (const OrtValueInfo* value : values) {
    dtypes.push_back(value ? dtype_of(api, type_of(api, value)) : kOmitted);
    if (value && dtypes.back() == kOmitted) return std::nullopt;
  }
  return dtypes;
}

bool have_fixed_sizes(Api api, const Values& tensors) {
  return std::ranges::all_of(tensors, [&](const OrtValueInfo* value) {
    if (!value) return true;
    const OrtTensorTypeAndShapeInfo* tensor = nullptr;
    api.check(api.ort.CastTypeInfoToTensorInfo(type_of(api, value), &tensor));
    if (!api.ort.TensorTypeAndShape_HasShape(tensor)) return false;
    size_t rank = 0;
    api.check(api.ort.GetDimensionsCount(tensor, &rank));
    Shape shape(rank);
    api.check(api.ort.GetDimensions(tensor, shape.data(), rank));
    return std::ranges::all_of(shape, [](int64_t size) { return size >= 0; });
  });
}

bool host_inputs_are_constant(Api api, const Listing& listing, const Values& inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i] || !listing.is_host_input(i)) continue;
    bool constant = false;
    api.check(api.ort.ValueInfo_IsConstantInitializer(inputs[i], &constant));
    if (!constant) return false;
  }
  return true;
}

}  // namespace

// Moves are widened too, which loses nothing: the CPU provider lacks many of them for 16-bit floats.
Signature computed_signature(const Operation& operation, const Signature& signature) {
  const Role role = operation.listing->role;
  const bool takes_any_dtype = role == Role::kConvert || role == Role::kView || role == Role::kMeasure;
  return takes_any_dtype ? signature : signature.widened();
}

Accelerator::Accelerator(Api api, Options options, Traits traits, const OrtKernelRegistry* kernels,
                         Sessions& sessions)
    : Provider(api, std::move(options), kernels), traits_(traits), sessions_(sessions) {
  CreateSyncStreamForDevice = [](OrtEp* self, const OrtMemoryDevice*, OrtSyncStreamImpl** stream) noexcept {
    const auto& provider = *static_cast<Accelerator*>(self);
    return provider.api_.guard([&] { *stream = new_stream(provider.api_, provider.traits_.stream); });
  };
}

const Operation& Accelerator::operation(const OrtKernelInfo* node) const {
  const std::string key = node_key(api_, node);
  const auto found = operations_.find(key);
  if (found == operations_.end())
    throw std::runtime_error(EP_NAME " claimed no node with the outputs " + key);
  return found->second;
}

OrtSession* Accelerator::session(const Operation& operation, const Signature& signature) const {
  return sessions_.find(one_node_model(operation, computed_signature(operation, signature)));
}

bool Accelerator::accepts(const OrtGraph* graph, const OrtNode* node) {
  const char *domain = nullptr, *type = nullptr;
  api_.check(api_.ort.Node_GetDomain(node, &domain));
  api_.check(api_.ort.Node_GetOperatorType(node, &type));
  const Listing* listing = find_listing(domain, type);
  if (!listing) return true;  // A copy that the model itself holds.

  const Values inputs = node_inputs(api_, node), outputs = node_outputs(api_, node);
  const auto input_dtypes = dtypes_of(api_, inputs), output_dtypes = dtypes_of(api_, outputs);
  if (!input_dtypes || !output_dtypes) return false;
  const Signature signature{*input_dtypes, *output_dtypes};
  if (!traits_.all_ops && !(find_op(type) && signature.inputs[0] == kFloat32)) return false;
  if (traits_.fixed_sizes && !(have_fixed_sizes(api_, inputs) && have_fixed_sizes(api_, outputs) &&
                               host_inputs_are_constant(api_, *listing, inputs))) {
    return false;
  }

  const Operation operation(api_, graph, node, *listing);
  if (operation.is_arithmetic && signature.has_halves() && !traits_.halves) return false;
  if (!session(operation, signature)) return false;
  // The branches of an If may give one name to different nodes, whose kernels could not be told apart.
  return operations_.emplace(node_key(api_, node), operation).first->second == operation;
}

}  // namespace test_ep::pretend
