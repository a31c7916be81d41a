// Writes a node as an ONNX model of its own.
#pragma once

#include <string>

#include "catalog.h"
#include "dtypes.h"

namespace test_ep::pretend {

// A node without its tensors.
struct Operation {
  Operation(Api api, const OrtGraph* graph, const OrtNode* node, const Listing& listing);

  bool operator==(const Operation&) const = default;

  const Listing* listing;
  int64_t opset;
  std::string attributes;  // Serialized.
  bool is_arithmetic;
};

std::string input_name(size_t index);
std::string output_name(size_t index);

// The model declares no shapes, so nodes that differ only in those give the same bytes. That is why it is
// serialized here: ORT's Model Editor API would give no key under which to share a session.
std::string one_node_model(const Operation& operation, const Signature& signature);

}  // namespace test_ep::pretend
