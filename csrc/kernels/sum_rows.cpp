// Sums rows into a table, as the gradient of an embedding does.
#include "kernels/kernel.h"

namespace torch_ort {
namespace {

// Inputs: a matrix, the row of the table that each of its rows goes to, and the number of rows in the table.
// An index out of range adds nothing.
struct SumRows {
  explicit SumRows(Ort::ConstKernelInfo) {}

  void compute(const Context& context) const {
    Operand rows = context.input(0);
    const int64_t* index = context.input(1).as<int64_t>();
    int64_t count = rows.shape[0], width = rows.shape[1], height = *context.input(2).as<int64_t>();
    const int64_t shape[] = {height, width};
    float* table = context.output(0, shape);
    // Each thread owns rows of the table, so the order of a sum does not depend on the threads.
    int64_t cost = width * (1 + count / std::max<int64_t>(height, 1));
    context.parallel_for(height, cost, [&](int64_t begin, int64_t end) {
      std::fill(table + begin * width, table + end * width, 0.0f);
      for (int64_t i = 0; i < count; ++i) {
        if (index[i] < begin || index[i] >= end) continue;
        float* sum = table + index[i] * width;
        std::transform(sum, sum + width, rows.as() + i * width, sum, std::plus());
      }
    });
  }
};

Registration<SumRows> sum_rows("SumRows");

}  // namespace
}  // namespace torch_ort
