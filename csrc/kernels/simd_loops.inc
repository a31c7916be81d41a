// All of Simd, for vectors of kLanes floats.

// clang-format off
#include "kernels/simd_math.inc"
#include "kernels/half_loops.inc"
#include "kernels/elementwise_loops.inc"
#include "kernels/row_loops.inc"
#include "kernels/matrix_loops.inc"
#include "kernels/product_loops.inc"
#include "kernels/quantized_loops.inc"
#include "kernels/gate_loops.inc"
// clang-format on

constexpr ProductLoops kProductLoops{kStep,
                                     kPanelWidth,
                                     copy,
                                     pack,
                                     multiply_panels<Matrix>,
                                     multiply_panels<Gathered>,
                                     dot_columns,
                                     combine_rows,
                                     dot_quantized,
                                     multiply_pairs};

constexpr Simd kLoops{kElementwiseLoops, kHalfLoops, kRowLoops, kProductLoops, kGateLoops};
