// Writes or adds whole rows at indices. ONNX's ScatterElements needs an index for each element.
#include "kernels/kernel.h"

namespace torch_ort {
namespace {

// A thread that owns part of a table reads every index, which narrower rows do not pay for.
constexpr int64_t kWideEnoughToSplit = 32;

// Inputs: rows [tables, count, width], their indices [count], the height of a table, and the tables to start
// from, which are zeros if left out. An index out of range is skipped.
class ScatterRows {
 public:
  explicit ScatterRows(Ort::ConstKernelInfo info) : accumulate_(info.GetAttribute<int64_t>("accumulate")) {}

  void compute(const Context& context) const {
    Operand rows = context.input(0);
    const int64_t* index = context.input(1).as<int64_t>();
    const float* start = context.input_count() > 3 ? context.input(3).as() : nullptr;
    int64_t tables = rows.shape[0], count = rows.shape[1], width = rows.shape[2];
    int64_t height = *context.input(2).as<int64_t>();
    const int64_t shape[] = {tables, height, width};
    float* result = context.output(0, shape);
    if (product(shape) == 0) return;

    // Each thread owns rows of the result, so the order of a sum does not depend on the threads.
    int64_t rows_per_item = width < kWideEnoughToSplit ? height : 1;
    int64_t cost = rows_per_item * width * (1 + count / height);
    context.parallel_for(tables * height / rows_per_item, cost, [&](int64_t first_item, int64_t last_item) {
      int64_t begin = first_item * rows_per_item, end = last_item * rows_per_item;
      if (start) {
        std::copy(start + begin * width, start + end * width, result + begin * width);
      } else {
        std::fill(result + begin * width, result + end * width, 0.0f);
      }
      for (int64_t table = begin / height; table * height < end; ++table) {
        int64_t top = table * height;
        int64_t low = std::max<int64_t>(begin - top, 0), high = std::min(end - top, height);
        for (int64_t i = 0; i < count; ++i) {
          if (index[i] < low || index[i] >= high) continue;
          put(result + (top + index[i]) * width, rows.as() + (table * count + i) * width, width);
        }
      }
    });
  }

 private:
  void put(float* to, const float* from, int64_t width) const {
    if (accumulate_) {
      std::transform(to, to + width, from, to, std::plus());
    } else {
      std::copy_n(from, width, to);
    }
  }

  bool accumulate_;
};

Registration<ScatterRows> scatter_rows("ScatterRows");

}  // namespace
}  // namespace torch_ort
