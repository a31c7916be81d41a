// What a graph says about a node, which ORT shows only while the provider claims nodes.
#pragma once

#include <string>
#include <vector>

#include "api.h"

namespace test_ep {

// Null stands for an optional input or output that the node omits.
std::vector<const OrtValueInfo*> node_inputs(Api api, const OrtNode* node);
std::vector<const OrtValueInfo*> node_outputs(Api api, const OrtNode* node);

bool has_computed_input(Api api, const OrtNode* node);

// A name that is the same for a node when it is claimed and when its kernel is created.
std::string node_key(Api api, const OrtNode* node);
std::string node_key(Api api, const OrtKernelInfo* node);

}  // namespace test_ep
