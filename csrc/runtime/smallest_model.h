#pragma once

#include <string_view>

namespace torch_ort {

using namespace std::string_view_literals;

// `y = Relu(x)` on float[1] at opset 21, serialised: binding a device should not have to import onnx.
inline constexpr auto kSmallestModel =
    "\x08\x0a\x3a\x33\x0a\x0c\x0a\x01x\x12\x01y\x22\x04Relu\x12\x01g"
    "\x5a\x0f\x0a\x01x\x12\x0a\x0a\x08\x08\x01\x12\x04\x0a\x02\x08\x01"
    "\x62\x0f\x0a\x01y\x12\x0a\x0a\x08\x08\x01\x12\x04\x0a\x02\x08\x01"
    "\x42\x02\x10\x15"sv;

}  // namespace torch_ort
