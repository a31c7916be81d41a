#include "kernels/elementwise.h"

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>
#include <c10/util/SmallVector.h>

#include <optional>

#include "kernels/kernel.h"
#include "kernels/simd.h"
#include "kernels/strided.h"

namespace torch_ort {
namespace {

using Sizes = c10::SmallVector<int64_t, 6>;

constexpr int64_t kTile = 512;
// Runs of an input that are this long are worth ending tiles at. Shorter than that, they are copied inline.
constexpr int64_t kLongRun = 96, kShortRun = 8;

// A tensor, or a view of one.
struct Input {
  Operand tensor;
  std::optional<Strided> view;

  Dims shape() const { return view ? view->sizes : tensor.shape; }
};

// Reads an input in the order of the result's elements.
class Source {
 public:
  Source(const Input& input, const Sizes& result)
      : data_(input.tensor.data),
        is_bool_(input.tensor.type == ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL),
        element_(input.tensor.element()),
        offset_(input.view ? input.view->offset : 0),
        capacity_(product(input.tensor.shape)) {
    // Innermost first, with neighbours merged where one continues the other.
    const Dims shape = input.shape();
    int64_t extent = 1;
    for (size_t back = 1; back <= result.size(); ++back) {
      int64_t size = result[result.size() - back], stride = 0;
      if (size == 1) continue;
      if (back <= shape.size() && shape[shape.size() - back] != 1) {
        stride = input.view ? input.view->strides[shape.size() - back] : extent;
        extent *= size;
      }
      if (!sizes_.empty() && stride == sizes_.back() * strides_.back()) {
        sizes_.back() *= size;
      } else {
        sizes_.push_back(size);
        strides_.push_back(stride);
      }
    }
    if (sizes_.empty()) sizes_ = {1}, strides_ = {1};
  }

  int64_t run() const { return sizes_[0]; }
  const void* data() const { return data_; }

  // The register for `count` elements from `start`: the input's own memory if that can serve, else `tile`.
  Register read(int64_t start, int64_t count, float* tile) const {
    int64_t inner = start % sizes_[0];
    if (inner + count <= sizes_[0]) {
      int64_t at = position(start);
      if (strides_[0] == 0) return copy(tile, at, kWidestVector), Register{tile, 0};
      if (has_floats() && strides_[0] == 1 && at + count + (-count & (kWidestVector - 1)) <= capacity_)
        return {const_cast<float*>(floats()) + at, SIZE_MAX};
    }
    const int64_t rows = sizes_.size() > 1 ? sizes_[1] : 1, row_stride = sizes_.size() > 1 ? strides_[1] : 0;
    for (int64_t done = 0; done < count;) {
      // A position takes divisions, which short runs would feel.
      int64_t first = position(start + done - inner), row = (start + done) / sizes_[0] % rows;
      for (; row < rows && done < count; ++row, first += row_stride, inner = 0) {
        int64_t run = std::min(count - done, sizes_[0] - inner);
        if (run < kShortRun && has_floats()) {
#pragma GCC unroll 8
          for (int64_t i = 0; i < run; ++i) tile[done + i] = floats()[first + (inner + i) * strides_[0]];
        } else {
          copy(tile + done, first + inner * strides_[0], run);
        }
        done += run;
      }
    }
    // What lies past the end is computed too, and could be slow subnormals.
    std::fill_n(tile + count, -count & (kWidestVector - 1), 1.f);
    return {tile, SIZE_MAX};
  }

 private:
  bool has_floats() const { return !is_bool_ && element_ == Element::kFloat; }
  const float* floats() const { return static_cast<const float*>(data_); }

  float value_at(int64_t at) const {
    if (has_floats()) return floats()[at];
    if (is_bool_) return static_cast<const uint8_t*>(data_)[at] != 0;
    if (element_ == Element::kHalf) return static_cast<const c10::Half*>(data_)[at];
    return static_cast<const c10::BFloat16*>(data_)[at];
  }

  int64_t position(int64_t element) const {
    int64_t at = offset_;
    for (size_t dim = 0; dim + 1 < sizes_.size(); ++dim) {
      at += element % sizes_[dim] * strides_[dim];
      element /= sizes_[dim];
    }
    return at + element * strides_.back();
  }

  void copy(float* to, int64_t at, int64_t count) const {
    if (strides_[0] == 0) {
      simd().elementwise.fill(to, value_at(at), count);
    } else if (const int64_t stride = strides_[0]; stride != 1) {
      for (int64_t i = 0; i < count; ++i, at += stride) to[i] = value_at(at);
    } else if (is_bool_) {
      simd().elementwise.from_bools(to, static_cast<const uint8_t*>(data_) + at, count);
    } else if (element_ != Element::kFloat) {
      simd().halves.widen(advanced(data_, element_, at), element_, to, count);
    } else {
      std::memcpy(to, floats() + at, count * sizeof(float));
    }
  }

  const void* data_;
  bool is_bool_;
  Element element_;
  int64_t offset_, capacity_;
  Sizes sizes_, strides_;
};

// Its inputs are tensors, then one vector of scalars. A vector of int64 after a tensor is the view to read of
// it. torch_ort/targets/cpu/elementwise.py writes its attributes.
class Elementwise {
 public:
  explicit Elementwise(Ort::ConstKernelInfo info)
      : scalar_count_(info.GetAttribute<int64_t>("scalars")),
        register_count_(info.GetAttribute<int64_t>("registers")),
        is_bool_(info.GetAttributes<int64_t>("bool_results")) {
    for (int64_t code : info.GetAttributes<int64_t>("elements")) elements_.push_back(Element{code});
    auto words = info.GetAttributes<int64_t>("code");
    code_.resize(words.size() * sizeof(int64_t) / sizeof(Instruction));
    std::memcpy(code_.data(), words.data(), code_.size() * sizeof(Instruction));
    for (const Instruction& instruction : code_) {
      cost_ += instruction.op >= Opcode::Exp && instruction.op <= Opcode::Erf ? 4 : 1;
    }
  }

  void compute(const Context& context) const {
    const size_t last = context.input_count() - 1;
    c10::SmallVector<Input, 6> inputs;
    for (size_t i = 0; i < last; ++i) {
      if (Operand operand = context.input(i); operand.type == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64) {
        inputs.back().view.emplace(operand).require_within(inputs.back().tensor);
      } else {
        inputs.push_back({operand});
      }
    }
    Sizes shape;
    for (const Input& input : inputs) {
      Dims own = input.shape();
      if (own.size() > shape.size()) shape.insert(shape.begin(), own.size() - shape.size(), 1);
      for (size_t dim = 0, first = shape.size() - own.size(); dim < own.size(); ++dim) {
        int64_t& size = shape[first + dim];
        if (own[dim] != 1 && size != 1 && size != own[dim])
          throw std::runtime_error("operands do not broadcast");
        if (own[dim] != 1) size = own[dim];
      }
    }
    Job job{context.input(last).as(), product(shape)};
    for (size_t i = 0; i < is_bool_.size(); ++i) job.results.push_back(context.output<void>(i, shape));
    if (job.count == 0) return;
    for (const Input& input : inputs) job.sources.emplace_back(input, shape);
    int64_t cost = cost_ / 2 + inputs.size() + is_bool_.size();
    context.parallel_for((job.count + kTile - 1) / kTile, cost * kTile, [&](int64_t first, int64_t end) {
      run_tiles(job, first * kTile, std::min(job.count, end * kTile));
    });
  }

 private:
  struct Job {
    const float* scalars;
    int64_t count;
    c10::SmallVector<Source, 4> sources;
    c10::SmallVector<void*, 4> results;
  };

  void run_tiles(const Job& job, int64_t begin, int64_t end) const {
    thread_local std::vector<float> scratch;
    size_t first_scalar = job.sources.size(), first_result = first_scalar + scalar_count_;
    // Tiles are a little more than a power of two apart, so that they do not fight over cache sets.
    constexpr size_t kSpacing = kTile + kWidestVector;
    size_t needed = (register_count_ - scalar_count_) * kSpacing + (scalar_count_ + 1) * kWidestVector;
    if (scratch.size() < needed) scratch.resize(needed);
    float* next =
        scratch.data() + (-reinterpret_cast<uintptr_t>(scratch.data()) / sizeof(float) & (kWidestVector - 1));
    c10::SmallVector<Register, 32> tiles;
    for (size_t i = 0; i < register_count_; ++i) {
      bool is_scalar = i >= first_scalar && i < first_result;
      if (is_scalar) std::fill_n(next, kWidestVector, job.scalars[i - first_scalar]);
      tiles.push_back({next, is_scalar ? 0 : SIZE_MAX});
      next += is_scalar ? kWidestVector : kSpacing;
    }
    // A result that overwrites an operand waits in its tile, as a later instruction may read the operand.
    // Others may spill into what the next tile will write.
    c10::SmallVector<bool, 4> is_direct, may_spill;
    for (size_t i = 0; i < job.results.size(); ++i) {
      auto overwritten = [&](const Source& source) { return source.data() == job.results[i]; };
      bool is_last = code_.back().result == static_cast<int64_t>(first_result + i);
      may_spill.push_back(std::ranges::none_of(job.sources, overwritten));
      is_direct.push_back(!is_bool_[i] && elements_[i] == Element::kFloat && (is_last || may_spill[i]));
    }
    int64_t run = job.count;
    for (const Source& source : job.sources)
      run = source.run() < kLongRun ? run : std::min(run, source.run());

    auto registers = tiles;
    for (int64_t start = begin, count, left = run - begin % run; start < end; start += count) {
      count = std::min({kTile, end - start, left});
      left = left > count ? left - count : run;
      const int64_t padding = -count & (kWidestVector - 1);
      for (size_t i = 0; i < first_scalar; ++i)
        registers[i] = job.sources[i].read(start, count, tiles[i].data);
      for (size_t i = 0; i < job.results.size(); ++i) {
        const bool fits = !padding || (may_spill[i] && start + count + padding <= end);
        registers[first_result + i].data =
            is_direct[i] && fits ? static_cast<float*>(job.results[i]) + start : tiles[first_result + i].data;
      }
      simd().elementwise.interpret(code_.data(), code_.size(), registers.data(), count + padding);
      for (size_t i = 0; i < job.results.size(); ++i) {
        const float* tile = tiles[first_result + i].data;
        if (is_bool_[i]) {
          simd().elementwise.to_bools(static_cast<uint8_t*>(job.results[i]) + start, tile, count);
        } else if (elements_[i] != Element::kFloat) {
          simd().halves.narrow(tile, elements_[i], static_cast<uint16_t*>(job.results[i]) + start, count);
        } else if (registers[first_result + i].data == tile) {
          std::memcpy(static_cast<float*>(job.results[i]) + start, tile, count * sizeof(float));
        }
      }
    }
  }

  size_t scalar_count_, register_count_;
  std::vector<int64_t> is_bool_;
  std::vector<Element> elements_;
  std::vector<Instruction> code_;
  int64_t cost_ = 0;
};

Registration<Elementwise> registration("Elementwise");

}  // namespace
}  // namespace torch_ort
