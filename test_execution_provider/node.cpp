#include "node.h"

namespace test_ep {
namespace {

// Nodes need no names, so the key is that of the first output. When ORT puts a copy to the host after an
// output, it appends the provider's name to it.
std::string key_of_output(const std::string& name) {
  return name.substr(0, name.find(std::string("_") + kProviderName));
}

}  // namespace

std::vector<const OrtValueInfo*> node_inputs(Api api, const OrtNode* node) {
  size_t count = 0;
  api.check(api.ort.Node_GetNumInputs(node, &count));
  std::vector<const OrtValueInfo*> inputs(count);
  api.check(api.ort.Node_GetInputs(node, inputs.data(), count));
  return inputs;
}

std::vector<const OrtValueInfo*> node_outputs(Api api, const OrtNode* node) {
  size_t count = 0;
  api.check(api.ort.Node_GetNumOutputs(node, &count));
  std::vector<const OrtValueInfo*> outputs(count);
  api.check(api.ort.Node_GetOutputs(node, outputs.data(), count));
  return outputs;
}

bool has_computed_input(Api api, const OrtNode* node) {
  for (const OrtValueInfo* input : node_inputs(api, node)) {
    const OrtNode* producer = nullptr;
    if (input) api.check(api.ort.ValueInfo_GetValueProducer(input, &producer, nullptr));
    if (producer) return true;
  }
  return false;
}

std::string node_key(Api api, const OrtNode* node) {
  const char* name = nullptr;
  api.check(api.ort.GetValueInfoName(node_outputs(api, node).at(0), &name));
  return key_of_output(name);
}

std::string node_key(Api api, const OrtKernelInfo* node) {
  size_t size = 0;
  api.check(api.ort.KernelInfo_GetOutputName(node, 0, nullptr, &size));
  std::string name(size, '\0');
  api.check(api.ort.KernelInfo_GetOutputName(node, 0, name.data(), &size));
  name.pop_back();  // The size counts the terminator.
  return key_of_output(name);
}

}  // namespace test_ep
