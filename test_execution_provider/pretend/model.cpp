#include "model.h"

#include <cstring>
#include <set>

namespace test_ep::pretend {
namespace {

// Protobuf's wire format. The numbers of the fields below are those of onnx.proto.
std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string integer_field(int number, int64_t value) { return varint(number << 3) + varint(value); }

std::string float_field(int number, const char* bytes) {
  return varint(number << 3 | 5).append(bytes, sizeof(float));
}

std::string bytes_field(int number, std::string_view bytes) {
  return (varint(number << 3 | 2) + varint(bytes.size())).append(bytes);
}

std::string attribute_data(Api api, const OrtOpAttr* attribute, OrtOpAttrType type) {
  size_t size = 0;
  // Asking for the size is an error, unless that is 0.
  api.ort.ReleaseStatus(api.ort.ReadOpAttr(attribute, type, nullptr, 0, &size));
  std::string data(size, '\0');
  if (size > 0) api.check(api.ort.ReadOpAttr(attribute, type, data.data(), size, &size));
  return data;
}

std::string tensor_proto(Api api, const OrtOpAttr* attribute) {
  OrtValue* tensor = nullptr;
  api.check(api.ort.OpAttr_GetTensorAttributeAsOrtValue(attribute, &tensor));
  const Owned<OrtValue> owner(tensor, api.ort.ReleaseValue);
  OrtTypeInfo* type = nullptr;
  api.check(api.ort.GetTypeInfo(tensor, &type));
  const Owned<OrtTypeInfo> type_owner(type, api.ort.ReleaseTypeInfo);
  const void* data = nullptr;
  size_t bytes = 0;
  api.check(api.ort.GetTensorData(tensor, &data));
  api.check(api.ort.GetTensorSizeInBytes(tensor, &bytes));

  std::string proto;
  for (int64_t size : api.shape(tensor)) proto += integer_field(1, size);
  return proto + integer_field(2, dtype_of(api, type)) +
         bytes_field(9, {static_cast<const char*>(data), bytes});
}

// The fields of an AttributeProto that give its type and value.
std::string attribute_value(Api api, const OrtOpAttr* attribute) {
  OrtOpAttrType type = ORT_OP_ATTR_UNDEFINED;
  api.check(api.ort.OpAttr_GetType(attribute, &type));
  if (type == ORT_OP_ATTR_TENSOR) return integer_field(20, 4) + bytes_field(5, tensor_proto(api, attribute));

  const std::string data = attribute_data(api, attribute, type);
  const auto integer_at = [&](size_t at) {
    int64_t value = 0;
    std::memcpy(&value, &data[at], sizeof value);
    return value;
  };
  std::string list;
  switch (type) {
    case ORT_OP_ATTR_FLOAT:
      return integer_field(20, 1) + float_field(2, data.data());
    case ORT_OP_ATTR_INT:
      return integer_field(20, 2) + integer_field(3, integer_at(0));
    case ORT_OP_ATTR_STRING:
      return integer_field(20, 3) + bytes_field(4, data.c_str());
    case ORT_OP_ATTR_FLOATS:
      for (size_t at = 0; at < data.size(); at += sizeof(float)) list += float_field(7, &data[at]);
      return integer_field(20, 6) + list;
    case ORT_OP_ATTR_INTS:
      for (size_t at = 0; at < data.size(); at += sizeof(int64_t)) list += integer_field(8, integer_at(at));
      return integer_field(20, 7) + list;
    case ORT_OP_ATTR_STRINGS:
      for (size_t at = 0; at < data.size(); at += std::strlen(&data[at]) + 1)
        list += bytes_field(9, &data[at]);
      return integer_field(20, 8) + list;
    default:
      throw std::invalid_argument(EP_NAME " cannot read an attribute of type " + std::to_string(type) + ".");
  }
}

int64_t standard_opset(Api api, const OrtGraph* graph) {
  size_t count = 0;
  api.check(api.ort.Graph_GetNumOperatorSets(graph, &count));
  std::vector<const char*> domains(count);
  std::vector<int64_t> versions(count);
  api.check(api.ort.Graph_GetOperatorSets(graph, domains.data(), versions.data(), count));
  for (size_t i = 0; i < count; ++i) {
    if (*domains[i] == '\0') return versions[i];
  }
  throw std::invalid_argument(EP_NAME " got a graph that imports no standard opset.");
}

std::string value_info(const std::string& name, Dtype dtype) {
  return bytes_field(1, name) + bytes_field(2, bytes_field(1, integer_field(1, dtype)));
}

}  // namespace

Operation::Operation(Api api, const OrtGraph* graph, const OrtNode* node, const Listing& listing)
    : listing(&listing), opset(standard_opset(api, graph)), is_arithmetic(listing.role == Role::kArithmetic) {
  size_t count = 0;
  api.check(api.ort.Node_GetNumAttributes(node, &count));
  std::vector<const OrtOpAttr*> all(count);
  if (count > 0) api.check(api.ort.Node_GetAttributes(node, all.data(), count));

  std::set<std::string> sorted;
  for (const OrtOpAttr* attribute : all) {
    const char* name = nullptr;
    api.check(api.ort.OpAttr_GetName(attribute, &name));
    const std::string value = attribute_value(api, attribute);
    if (listing.role == Role::kScatter && name == std::string_view("reduction")) {
      is_arithmetic = !value.ends_with("none");
    }
    sorted.insert(bytes_field(1, name) + value);
  }
  for (const std::string& attribute : sorted) attributes += bytes_field(5, attribute);
}

std::string input_name(size_t index) { return 'x' + std::to_string(index); }
std::string output_name(size_t index) { return 'y' + std::to_string(index); }

std::string one_node_model(const Operation& operation, const Signature& signature) {
  std::string node = bytes_field(4, operation.listing->type) + bytes_field(7, operation.listing->domain) +
                     operation.attributes;
  std::string graph = bytes_field(2, "node");
  const auto declare = [&](const std::vector<Dtype>& dtypes, auto name_of, int node_field, int graph_field) {
    for (size_t i = 0; i < dtypes.size(); ++i) {
      node += bytes_field(node_field, dtypes[i] == kOmitted ? "" : name_of(i));
      if (dtypes[i] != kOmitted) graph += bytes_field(graph_field, value_info(name_of(i), dtypes[i]));
    }
  };
  declare(signature.inputs, input_name, 1, 11);
  declare(signature.outputs, output_name, 2, 12);

  const auto import_opset = [](const char* domain, int64_t version) {
    return bytes_field(8, bytes_field(1, domain) + integer_field(2, version));
  };
  constexpr int kIrVersion = 10;
  return integer_field(1, kIrVersion) + import_opset("", operation.opset) + import_opset("com.microsoft", 1) +
         bytes_field(7, graph + bytes_field(1, node));
}

}  // namespace test_ep::pretend
