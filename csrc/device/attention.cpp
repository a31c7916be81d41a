// scaled_dot_product_attention picks its form as on the CPU, so that the same arguments are accepted and the
// result has the same layout. The choice reads no data; torch_ort/ops/layers/attention.py defines what it
// picks.
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/_fused_sdp_choice_native.h>

namespace at::native {

REGISTER_PRIVATEUSE1_DISPATCH(_fused_sdp_choice_stub, &_fused_sdp_choice_cpp)

}  // namespace at::native
