// The frame of our own kernels: ORT custom ops for its CPU provider.
#pragma once

#include <c10/util/SmallVector.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <span>
#include <vector>

#include "kernels/halves.h"
#include "runtime/kernels.h"
#include "runtime/memory.h"

namespace torch_ort {

using Dims = std::span<const int64_t>;

inline int64_t product(Dims dims) {
  return std::reduce(dims.begin(), dims.end(), int64_t{1}, std::multiplies());
}

// How many threads are worth waking for work that costs about so many passes over one float.
int64_t threads_for(int64_t cost);

// An attribute that a node may lack.
std::vector<int64_t> numbers_if_any(Ort::ConstKernelInfo info, const char* name);

// An input of a kernel.
struct Operand {
  const void* data;
  Dims shape;
  ONNXTensorElementDataType type;

  template <class T = float>
  const T* as() const {
    return static_cast<const T*>(data);
  }

  // For a tensor of floats.
  Element element() const {
    if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16) return Element::kHalf;
    return type == ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16 ? Element::kBFloat16 : Element::kFloat;
  }
};

// The casts and reshapes that a node does around its kernel. They are attributes that it may have
// (casts.py and reshapes.py in torch_ort/targets/cpu).
struct Conversions {
  // The shape of an input or output, as some sizes in the node's last input.
  struct Shape {
    size_t position, first, rank;
  };

  explicit Conversions(Ort::ConstKernelInfo info);

  // The inputs of 16 bits that the kernel sees as float32, and the Element of each output.
  std::vector<int64_t> widened, narrowed;
  // As the kernel sees inputs, and as others see outputs.
  std::vector<Shape> input_shapes, output_shapes;
  // Those of the kernel.
  size_t input_count;
};

// One run of a kernel.
class Context {
 public:
  Context(OrtKernelContext* context, const Conversions& conversions);

  // Rounds the outputs that have 16 bits.
  void finish() const;

  OrtKernelContext* handle() const { return context_; }
  size_t input_count() const { return conversions_.input_count; }
  Operand input(size_t index) const;

  template <class T = float>
  T* output(size_t index, Dims shape) const {
    return static_cast<T*>(output_data(index, shape));
  }

  // Calls `work(begin, end)` over 0 to `count` on ORT's threads, if there is enough to pay for waking them.
  // `cost` is that of one item, in units of about one pass over one float. What `work` throws reaches the
  // caller.
  void parallel_for(int64_t count, int64_t cost, const std::function<void(int64_t, int64_t)>& work) const;

 private:
  // The float32 twin of an input or an output.
  struct Twin {
    size_t index;
    Block floats;
    void* output = nullptr;
    int64_t count = 0;
  };

  void* output_data(size_t index, Dims shape) const;
  Dims shape_among(const std::vector<Conversions::Shape>& shapes, size_t position, Dims otherwise) const;

  OrtKernelContext* context_;
  const Conversions& conversions_;
  const int64_t* sizes_ = nullptr;
  c10::SmallVector<Twin, 4> widened_;
  mutable c10::SmallVector<Twin, 1> to_narrow_;
};

// Registers `Kernel`, which is made from an Ort::ConstKernelInfo and has `void compute(const Context&)
// const`. It takes any number of inputs and outputs, of the types that the graph declares.
template <class Kernel>
class Registration : OrtCustomOp {
 public:
  explicit Registration(const char* name) : OrtCustomOp{}, name_(name) {
    version = ORT_API_VERSION;
    GetName = [](const OrtCustomOp* op) { return static_cast<const Registration*>(op)->name_; };
    GetExecutionProviderType = [](const OrtCustomOp*) -> const char* { return kCpuProvider; };
    GetInputTypeCount = GetOutputTypeCount = [](const OrtCustomOp*) { return size_t{1}; };
    GetInputType =
        GetOutputType = [](const OrtCustomOp*, size_t) { return ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED; };
    GetInputCharacteristic =
        GetOutputCharacteristic = [](const OrtCustomOp*, size_t) { return INPUT_OUTPUT_VARIADIC; };
    GetInputMemoryType = [](const OrtCustomOp*, size_t) { return OrtMemTypeDefault; };
    GetVariadicInputMinArity = GetVariadicOutputMinArity = [](const OrtCustomOp*) { return 1; };
    GetVariadicInputHomogeneity = GetVariadicOutputHomogeneity = [](const OrtCustomOp*) { return 0; };
    GetStartVersion = GetEndVersion = [](const OrtCustomOp*) { return 1; };
    CreateKernelV2 = [](const OrtCustomOp*, const OrtApi*, const OrtKernelInfo* info, void** kernel) {
      return as_status([&] { *kernel = new Node(Ort::ConstKernelInfo(info)); });
    };
    KernelComputeV2 = [](void* kernel, OrtKernelContext* context) {
      return as_status([&] { static_cast<const Node*>(kernel)->run(context); });
    };
    KernelDestroy = [](void* kernel) { delete static_cast<Node*>(kernel); };
    add_kernel(this);
  }

 private:
  struct Node {
    explicit Node(Ort::ConstKernelInfo info) : kernel(info), conversions(info) {}

    void run(OrtKernelContext* handle) const {
      const Context context(handle, conversions);
      kernel.compute(context);
      context.finish();
    }

    Kernel kernel;
    Conversions conversions;
  };

  template <class Function>
  static OrtStatus* as_status(const Function& function) noexcept {
    try {
      function();
      return nullptr;
    } catch (const std::exception& error) {
      return Ort::GetApi().CreateStatus(ORT_FAIL, error.what());
    }
  }

  const char* name_;
};

}  // namespace torch_ort
