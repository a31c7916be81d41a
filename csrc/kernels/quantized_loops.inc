// Reads quantized weights. Each is computed just as the ops that spell it out would.

constexpr int64_t kCodes = Quantized::kBlock, kHalfOfCodes = kCodes / 2;

inline Ints load_bytes(const int8_t* from) {
#ifdef TORCH_ORT_FROM_BYTES
  return (Ints)TORCH_ORT_FROM_BYTES(from);
#else
  Ints x;
  for (size_t i = 0; i < kLanes; ++i) x[i] = from[i];
  return x;
#endif
}

// A vector of the codes in a block, from a multiple of the lanes.
template <bool kHasFourBits>
[[gnu::always_inline]] inline Ints load_codes(const int8_t* block, int64_t first) {
  if constexpr (!kHasFourBits) return load_bytes(block + first);
  const Ints bytes = load_bytes(block + first % kHalfOfCodes);
  return first < kHalfOfCodes ? (Ints)((Unsigneds)bytes << 28) >> 28 : bytes >> 4;
}

inline int code_at(const Quantized& q, int64_t at) {
  if (!q.has_four_bits) return q.codes[at];
  const int8_t byte = q.codes[at / kCodes * kHalfOfCodes + at % kHalfOfCodes];
  return (at % kCodes < kHalfOfCodes ? static_cast<int8_t>(byte << 4) : byte) >> 4;
}

// Each of these three turns the codes of a group into weights.
struct Unscaled {
  Unscaled() = default;
  Unscaled(const Quantized&, int64_t) {}
  Floats operator()(Ints codes) const { return __builtin_convertvector(codes, Floats); }
};

struct Scaled {
  Scaled() = default;
  Scaled(const Quantized& q, int64_t group) : scale(splat(q.scales[group])) {}
  Floats operator()(Ints codes) const { return Unscaled()(codes) * scale; }

  Floats scale;
};

template <class Rounding>
struct Affine {
  Affine() = default;
  Affine(const Quantized& q, int64_t group)
      : scaled(q, group), zero((q.zeros ? q.zeros[group] : 0) + Ints{}) {}
  Floats operator()(Ints codes) const { return rounded<Rounding>(scaled(codes - zero)); }

  Scaled scaled;
  Ints zero;
};

// Calls `function` with the cheapest of them that is right for some groups, and whether codes have four bits.
template <class Function>
inline void with_formula(const Quantized& q, Range groups, const Function& function) {
  const auto call = [&](auto formula) {
    q.has_four_bits ? function(formula, std::true_type()) : function(formula, std::false_type());
  };
  if (!q.scales) return function(Unscaled(), std::false_type());
  int8_t any_zero = 0;
  for (int64_t i = groups.first; q.zeros && i < groups.end; ++i) any_zero |= q.zeros[i];
  if (!any_zero && q.rounding == Element::kFloat) return call(Scaled());
  with_type_of(q.rounding, [&]<class T>(T) { call(Affine<T>()); });
}

void dequantize(const Quantized& q, Range some, float* to) {
  const Range groups{some.first / q.group, divide_up(some.end, q.group)};
  with_formula(q, groups, [&]<class Formula, bool kHasFourBits>(Formula, std::bool_constant<kHasFourBits>) {
    for (int64_t group = groups.first, at = some.first; group < groups.end; ++group) {
      const Formula weights(q, group);
      const int64_t end = std::min(some.end, (group + 1) * q.group);
      const auto one = [&] { *to++ = weights(code_at(q, at++) + Ints{})[0]; };
      while (kHasFourBits && at < end && at % kStep != 0) one();
      for (; at + kStep <= end; at += kStep, to += kStep) {
        const int8_t* block = q.codes + (kHasFourBits ? at / kCodes * kHalfOfCodes : at);
        store(to, weights(load_codes<kHasFourBits>(block, kHasFourBits ? at & (kCodes - 1) : 0)));
      }
      while (at < end) one();
    }
  });
}

void copy_quantized(const Matrix& from, Rows to) {
  if (from.column_stride == 1) {
    for (int64_t i = 0, first = from.first_code; i < from.rows; ++i, first += from.row_stride)
      dequantize(*from.quantized, {first, first + from.columns}, to.from(i, 0).data);
    return;
  }
  constexpr int64_t kLength = 256;
  float columns[kStep * kLength];
  for (int64_t j = 0; j < from.columns; j += kStep) {
    for (int64_t i = 0; i < from.rows; i += kLength) {
      const Matrix some = from.some_columns({j, std::min(j + kStep, from.columns)})
                              .some_rows({i, std::min(i + kLength, from.rows)});
      copy_quantized(some.transposed(), {columns, kLength});
      copy({columns, some.rows, some.columns, 1, kLength}, to.from(i, j));
    }
  }
}

// Its columns are the rows of weights from `first`.
template <class Formula, bool kHasFourBits, int64_t kRows, int64_t kColumns>
[[gnu::flatten]] void dot_quantized_tile(const float* a, int64_t down, const Quantized& q, int64_t groups,
                                         int64_t first, Rows result, bool add) {
  constexpr int64_t kBytes = kHasFourBits ? kHalfOfCodes : kCodes, kAhead = 4096;
  const int64_t across = q.row_length / kCodes * kBytes, blocks = q.group / kCodes;
  const int8_t *codes = q.codes + first * across, *ahead = codes + kColumns * across + kAhead;
  Dots<kRows, kColumns> dots;
  for (int64_t group = 0; group < groups; ++group) {
    Formula weights[kColumns];
#pragma GCC unroll 4
    for (int64_t j = 0; j < kColumns; ++j) weights[j] = Formula(q, (first + j) * groups + group);
    for (int64_t block = 0; block < blocks; ++block, a += kCodes, codes += kBytes) {
      for (int64_t i = 0; i < kColumns * kBytes; i += 64) __builtin_prefetch(ahead + i, 0, 2);
      ahead += kColumns * kBytes;
#pragma GCC unroll 8
      for (int64_t k = 0; k < kCodes; k += kStep) {
        dots.add([&](int64_t i) { return load(a + i * down + k); },
                 [&](int64_t j) { return weights[j](load_codes<kHasFourBits>(codes + j * across, k)); });
      }
    }
  }
  dots.write(result, add);
}

void dot_quantized(Matrix a, Matrix b, Rows result, bool add) {
  const Quantized& q = *b.quantized;
  const int64_t groups = q.row_length / q.group, first = b.first_code / q.row_length;
  const auto dot = [&]<class Formula, bool kHasFourBits>(Formula, std::bool_constant<kHasFourBits>) {
    for (int64_t j = 0, columns; j < b.columns; j += columns) {
      columns = j + kDotColumns <= b.columns ? kDotColumns : 1;
      for (int64_t i = 0, rows; i < a.rows; i += rows) {
        rows = columns > 1 && i + kDotRows <= a.rows ? kDotRows : 1;
        const auto tile = rows > 1      ? dot_quantized_tile<Formula, kHasFourBits, kDotRows, kDotColumns>
                          : columns > 1 ? dot_quantized_tile<Formula, kHasFourBits, 1, kDotColumns>
                                        : dot_quantized_tile<Formula, kHasFourBits, 1, 1>;
        tile(a.floats() + i * a.row_stride, a.row_stride, q, groups, first + j, result.from(i, j), add);
      }
    }
  };
  with_formula(q, {first * groups, (first + b.columns) * groups}, dot);
}
