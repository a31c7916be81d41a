// All of Simd, for vectors of kLanes floats.

// clang-format off
#include "kernels/simd_math.inc"
#include "kernels/elementwise_loops.inc"
#include "kernels/row_loops.inc"
#include "kernels/matrix_loops.inc"
#include "kernels/product_loops.inc"
#include "kernels/gate_loops.inc"
// clang-format on

constexpr Simd kLoops{kElementwiseLoops, kRowLoops, kProductLoops, kGateLoops};
