#include "catalog.h"

#include <algorithm>

namespace test_ep::pretend {
namespace {

struct Family {
  Role role;
  std::string_view types;
  size_t host_begin = 0, host_end = 0;
  const char* domain = "";
};

// Random ops are absent because equal nodes share a session, and would share its generator.
constexpr Family kFamilies[] = {
    {Role::kArithmetic,
     "Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh Attention AveragePool BatchNormalization "
     "BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Ceil Celu Clip Conv ConvInteger ConvTranspose Cos "
     "Cosh DeformConv DequantizeLinear Det Div DynamicQuantizeLinear Einsum Elu Equal Erf Exp Floor GRU Gelu "
     "Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization "
     "HardSigmoid HardSwish Hardmax InstanceNormalization IsInf IsNaN LRN LSTM LayerNormalization LeakyRelu "
     "Less LessOrEqual Log LogSoftmax LpNormalization LpPool MatMul MatMulInteger Max MaxPool Mean "
     "MeanVarianceNormalization Min Mish Mod Mul Neg NegativeLogLikelihoodLoss NonZero Not Or PRelu Pow "
     "QLinearConv QLinearMatMul QuantizeLinear RMSNormalization RNN Reciprocal Relu RoiAlign RotaryEmbedding "
     "Round Selu Shrink Sigmoid Sign SimplifiedLayerNormalization Sin Sinh Softmax SoftmaxCrossEntropyLoss "
     "Softplus Softsign Sqrt Sub Sum Tan Tanh ThresholdedRelu Unique Xor"},
    {Role::kArithmetic,
     "AffineGrid Col2Im CumSum DFT ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean "
     "ReduceMin ReduceProd ReduceSum ReduceSumSquare Resize TopK",
     1, 4},
    {Role::kArithmetic, "Range", 0, 3},
    {Role::kArithmetic, "MaxUnpool", 2, 3},
    {Role::kArithmetic,
     "BiasGelu FastGelu FusedMatMul Gelu MatMulNBits QuickGelu RotaryEmbedding SkipLayerNormalization "
     "SkipSimplifiedLayerNormalization",
     0, 0, "com.microsoft"},
    {Role::kArithmetic, "MultiHeadAttention", 8, 9, "com.microsoft"},
    {Role::kMove,
     "Compress Concat DepthToSpace Gather GatherElements GatherND ReverseSequence SpaceToDepth Transpose "
     "Where"},
    {Role::kMove, "Expand OneHot Pad Slice Split Tile Trilu", 1, 5},
    {Role::kScatter, "ScatterElements ScatterND"},
    {Role::kConvert, "Cast EyeLike"},
    {Role::kConvert, "ConstantOfShape", 0, 1},
    {Role::kView, "Flatten Identity Reshape Squeeze Unsqueeze", 1, 2},
    {Role::kMeasure, "Shape Size"},
};

}  // namespace

const std::vector<Listing>& catalog() {
  // Never destroyed: kernels refer to it, and may run after this library's static destructors.
  static const auto& listings = *[] {
    auto* all = new std::vector<Listing>;
    for (const Family& family : kFamilies) {
      for (size_t start = 0, end; start < family.types.size(); start = end + 1) {
        end = std::min(family.types.find(' ', start), family.types.size());
        all->push_back({family.domain, std::string(family.types.substr(start, end - start)), family.role,
                        family.host_begin, family.host_end});
      }
    }
    return all;
  }();
  return listings;
}

const Listing* find_listing(std::string_view domain, std::string_view type) {
  for (const Listing& listing : catalog()) {
    if (listing.type == type && listing.domain == domain) return &listing;
  }
  return nullptr;
}

}  // namespace test_ep::pretend
