#include "node.h"

namespace test_ep {
namespace {

// A node needs no name, so its key is made of those of its outputs. When ORT puts a copy to the host after an
// output, it appends the provider's name to it.
std::string key_of_output(const std::string& name) { return name.substr(0, name.find("_" EP_NAME)) + ","; }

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
  std::string key;
  for (const OrtValueInfo* output : node_outputs(api, node)) {
    const char* name = "";
    if (output) api.check(api.ort.GetValueInfoName(output, &name));
    key += key_of_output(name);
  }
  return key;
}

std::string node_key(Api api, const OrtKernelInfo* node) {
  size_t count = 0;
  api.check(api.ort.KernelInfo_GetOutputCount(node, &count));
  std::string key;
  for (size_t i = 0; i < count; ++i) {
    size_t size = 0;
    api.check(api.ort.KernelInfo_GetOutputName(node, i, nullptr, &size));
    std::string name(size, '\0');
    api.check(api.ort.KernelInfo_GetOutputName(node, i, name.data(), &size));
    name.pop_back();  // The size counts the terminator.
    key += key_of_output(name);
  }
  return key;
}

}  // namespace test_ep
