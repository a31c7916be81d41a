#include "kernels/decoding.h"

#include "kernels/gemm.h"

namespace torch_ort {
namespace {

constexpr int64_t kFewQueries = 16;
// A model may have fewer heads of keys than there are threads, so each is shared out in chunks.
constexpr int64_t kChunk = 256;
// `multiply` reads its second factor in place for so many rows.
constexpr int64_t kRowsAtOnce = 4;

int64_t queries_per_key(const Heads<const float>& queries, const CachedHeads& keys) {
  return queries.sizes[kHead] / keys.shape()[kHead] * queries.sizes[kPosition];
}

void multiply_in_place(Matrix a, Matrix b, Rows result, bool add) {
  for (int64_t row = 0; row < a.rows; row += kRowsAtOnce)
    multiply(a.some_rows({row, std::min(row + kRowsAtOnce, a.rows)}), b, result.from(row, 0), add);
}

}  // namespace

bool has_few_queries(const Heads<const float>& queries, const CachedHeads& keys) {
  return queries.sizes[kPosition] <= kFewQueries && queries_per_key(queries, keys) <= kFewQueries &&
         queries.sizes[kPosition] < keys.shape()[kPosition];
}

void decode(const Context& context, const Heads<const float>& queries, const CachedHeads& keys,
            const CachedHeads& values, const Heads<float>& result,
            c10::function_ref<void(Query, float*, int64_t)> weigh) {
  const auto [batch, all_heads, length, width] = queries.sizes;
  const int64_t heads = keys.shape()[kHead], count = keys.shape()[kPosition];
  // A group is a head of keys, and has a row for each query that reads it.
  const int64_t groups = batch * heads, rows = queries_per_key(queries, keys), all_rows = groups * rows;
  const int64_t chunks = divide_up(count, kChunk), cost = count / chunks * width * (1 + rows / 2);
  auto query_of = [&](int64_t row) {
    return Query{row / length / all_heads, row / length % all_heads, row % length};
  };

  Scratch scratch;
  const Rows stacked{scratch.floats(all_rows * (width + count + chunks * width)), width};
  const Rows scores{stacked.data + all_rows * width, count}, shares{scores.data + all_rows * count, width};
  for (int64_t row = 0; row < all_rows; ++row) {
    const auto [item, head, position] = query_of(row);
    std::copy_n(queries.row(item, head, position), width, stacked.from(row, 0).data);
  }
  auto for_each_stretch = [&](const CachedHeads& x, const auto& work) {
    context.parallel_for(groups * chunks, cost, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t group = i / chunks, chunk = i % chunks;
        const Range some = Range::part(count, chunk, chunks);
        x.for_each_stretch(group / heads, group % heads, some, [&](int64_t first, Matrix stretch) {
          work(group * rows, chunk, first, stretch, /*is_first=*/first == some.first);
        });
      }
    });
  };

  for_each_stretch(keys, [&](int64_t row, int64_t, int64_t first, Matrix stretch, bool) {
    multiply_in_place({stacked.from(row, 0).data, rows, width, width}, stretch.transposed(),
                      scores.from(row, first), false);
  });
  context.parallel_for(all_rows, 8 * count, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) weigh(query_of(row), scores.from(row, 0).data, count);
  });
  for_each_stretch(values, [&](int64_t row, int64_t chunk, int64_t first, Matrix stretch, bool is_first) {
    multiply_in_place({scores.from(row, first).data, rows, stretch.rows, count}, stretch,
                      shares.from(chunk * all_rows + row, 0), !is_first);
  });
  for (int64_t row = 0; row < all_rows; ++row) {
    const auto [item, head, position] = query_of(row);
    float* sums = result.row(item, head, position);
    std::copy_n(shares.from(row, 0).data, width, sums);
    for (int64_t chunk = 1; chunk < chunks; ++chunk)
      std::transform(sums, sums + width, shares.from(chunk * all_rows + row, 0).data, sums, std::plus());
  }
}

}  // namespace torch_ort
