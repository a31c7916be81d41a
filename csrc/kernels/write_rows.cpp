// Writes a few rows of a large tensor where it lies, as to a cache of keys. The tensor is both the first
// input and the output; only if those have different memory is it copied.
#include <cstring>

#include "kernels/bits.h"

namespace torch_ort {
namespace {

// The inputs are the tensor, the rows, and the place along `dim` of each: `place(places, i)`.
template <class Place>
void write_rows(const Context& context, int64_t dim, const Place& place) {
  const Operand x = context.input(0), rows = context.input(1);
  const int64_t* places = context.input(2).as<int64_t>();
  const int64_t tables = product(x.shape.first(dim)), width = product(x.shape.subspan(dim + 1));
  const int64_t height = x.shape[dim], count = rows.shape[dim];
  with_bits_of(x.type, [&]<class T>(T) {
    T* result = context.output<T>(0, x.shape);
    if (product(x.shape) == 0) return;
    if (result != x.data) std::memcpy(result, x.data, product(x.shape) * sizeof(T));
    context.parallel_for(tables, count * width, [&](int64_t begin, int64_t end) {
      for (int64_t table = begin; table < end; ++table) {
        for (int64_t i = 0; i < count; ++i)
          std::copy_n(rows.as<T>() + (table * count + i) * width, width,
                      result + (table * height + place(places, i)) * width);
      }
    });
  });
}

// The places are indices in range. Of two rows for one, the later counts.
struct WriteRows {
  explicit WriteRows(Ort::ConstKernelInfo info) : dim(info.GetAttribute<int64_t>("dim")) {}

  void compute(const Context& context) const {
    write_rows(context, dim, [](const int64_t* index, int64_t i) { return index[i]; });
  }

  int64_t dim;
};

// The one place is that of the first row.
struct AppendRows : WriteRows {
  using WriteRows::WriteRows;

  void compute(const Context& context) const {
    write_rows(context, dim, [](const int64_t* first, int64_t i) { return *first + i; });
  }
};

Registration<WriteRows> at_indices("WriteRows");
Registration<AppendRows> at_end("AppendRows");

}  // namespace
}  // namespace torch_ort
