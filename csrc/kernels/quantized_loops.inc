// Reads quantized weights.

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

// The words of a block of four-bit codes, repeated.
[[gnu::always_inline]] inline Unsigneds load_words(const int8_t* block) {
#ifdef TORCH_ORT_REPEAT_16_BYTES
  return (Unsigneds)TORCH_ORT_REPEAT_16_BYTES(block);
#else
  Unsigneds words;
  std::memcpy(&words, block, sizeof words);
  return words;
#endif
}

// A vector of its codes, from a multiple of the lanes, each in the top bits of its lane.
[[gnu::always_inline]] inline Ints load_on_top(const int8_t* block, int first) {
  return (Ints)(load_words(block) << (Unsigneds)(28 - ((first + lane_numbers()) & ~3)));
}

// The same as floats, in the fewest steps, which may leave them so many times too large.
constexpr float kExcessOfFourBits = kLanes == 16 ? 1 : 0x1p28f;

[[gnu::always_inline]] inline Floats load_four_bits(const int8_t* block, int first) {
  if constexpr (kLanes != 16) return __builtin_convertvector(load_on_top(block, first) & ~0x0fffffff, Floats);
  const Floats values = __builtin_convertvector((lane_numbers() ^ 8) - 8, Floats);
  return __builtin_shuffle(values, load_words(block) >> (Unsigneds)((first + lane_numbers()) & ~3));
}

template <bool kHasFourBits>
[[gnu::always_inline]] inline Ints load_codes(const int8_t* block, int first) {
  return kHasFourBits ? load_on_top(block, first) >> 28 : load_bytes(block + first);
}

inline int code_at(const Quantized& q, int64_t at) {
  if (!q.has_four_bits) return q.codes[at];
  const int8_t byte = q.codes[at / kCodes * kHalfOfCodes + at % 4 * 4 + at % kCodes / 8];
  return (at & 4 ? byte : static_cast<int8_t>(byte << 4)) >> 4;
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

inline bool has_zeros(const Quantized& q, Range groups) {
  int8_t any = 0;
  if (!q.zeros) return false;
  for (int8_t zero : std::span(q.zeros + groups.first, q.zeros + groups.end)) any |= zero;
  return any;
}

// Calls `function` with the cheapest of them that is right, and whether codes have four bits.
template <class Function>
inline void with_formula(const Quantized& q, bool with_zeros, const Function& function) {
  const auto call = [&](auto formula) {
    q.has_four_bits ? function(formula, std::true_type()) : function(formula, std::false_type());
  };
  if (!q.scales) return function(Unscaled(), std::false_type());
  if (!with_zeros && q.rounding == Element::kFloat) return call(Scaled());
  with_type_of(q.rounding, [&]<class T>(T) { call(Affine<T>()); });
}

void dequantize(const Quantized& q, Range some, float* to) {
  const Range groups{some.first / q.group, divide_up(some.end, q.group)};
  with_formula(q, has_zeros(q, groups),
               [&]<class Formula, bool kHasFourBits>(Formula, std::bool_constant<kHasFourBits>) {
                 for (int64_t group = groups.first, at = some.first; group < groups.end; ++group) {
                   const Formula weights(q, group);
                   const int64_t end = std::min(some.end, (group + 1) * q.group);
                   const auto one = [&] { *to++ = weights(code_at(q, at++) + Ints{})[0]; };
                   while (kHasFourBits && at < end && at % kStep != 0) one();
                   for (; at + kStep <= end; at += kStep, to += kStep) {
                     const int8_t* block = q.codes + (kHasFourBits ? at / kCodes * kHalfOfCodes : at);
                     store(to,
                           weights(load_codes<kHasFourBits>(block, kHasFourBits ? at & (kCodes - 1) : 0)));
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

// The rows of weights that are the columns of a tile.
template <bool kHasFourBits, int64_t kColumns>
struct CodeStreams {
  static constexpr int64_t kBytes = kHasFourBits ? kHalfOfCodes : kCodes;

  CodeStreams(const Quantized& q, int64_t groups, int64_t first, int64_t apart)
      : codes(q.codes + first * (q.row_length / kCodes * kBytes)),
        stride(apart * (q.row_length / kCodes * kBytes)),
        first_group(first * groups),
        groups_apart(apart * groups) {}

  const int8_t* block(int64_t column) const { return codes + column * stride; }
  int64_t group(int64_t column, int64_t number) const { return first_group + column * groups_apart + number; }

  [[gnu::always_inline]] void next_block() {
    codes += kBytes;
#pragma GCC unroll 4
    for (int64_t j = 0; j < kColumns; ++j) __builtin_prefetch(block(j) + kBytesAhead);
  }

  const int8_t* codes;
  int64_t stride, first_group, groups_apart;
};

template <class Formula, int64_t kRows, bool kHasFourBits, int64_t kColumns>
[[gnu::flatten, gnu::noinline]] void dot_weights(const float* a, int64_t down, const Quantized& q,
                                                 int64_t groups, CodeStreams<kHasFourBits, kColumns> b,
                                                 Rows result, int64_t apart, bool add) {
  Dots<kRows, kColumns> dots;
  for (int64_t group = 0; group < groups; ++group) {
    Formula weights[kColumns];
#pragma GCC unroll 4
    for (int64_t j = 0; j < kColumns; ++j) weights[j] = Formula(q, b.group(j, group));
    for (const float* end = a + q.group; a < end; a += kCodes, b.next_block()) {
#pragma GCC unroll 8
      for (int k = 0; k < kCodes; k += kStep) {
        dots.add([&](int64_t i) { return load(a + i * down + k); },
                 [&](int64_t j) { return weights[j](load_codes<kHasFourBits>(b.block(j), k)); });
      }
    }
  }
  dots.write(result, apart, add);
}

// For one row and `Scaled`, with fewer steps: a block is summed before it is scaled. That gives no finite
// number where the other way would not, but may overflow. Then it returns false.
template <bool kHasFourBits, int64_t kColumns>
[[gnu::flatten, gnu::noinline]] bool dot_blocks(const float* a, const Quantized& q,
                                                CodeStreams<kHasFourBits, kColumns> b, Rows result,
                                                int64_t apart, bool add) {
  Dots<1, kColumns> dots;
  const float *scales = q.scales + b.first_group, *ahead = scales + kBytesAhead / sizeof(float),
              *end = a + q.row_length;
  const int64_t group = q.group;
  for (int64_t i = 0; i < q.row_length; i += 16 * group, ahead += 16) {
#pragma GCC unroll 4
    for (int64_t j = 0; j < kColumns; ++j) __builtin_prefetch(ahead + j * b.groups_apart);
  }
  for (int64_t left = group; a < end; a += kCodes, b.next_block()) {
#pragma GCC unroll 4
    for (int64_t j = 0; j < kColumns; ++j) {
      Floats sum{};
#pragma GCC unroll 8
      for (int k = 0; k < kCodes; k += kStep) {
        sum += load(a + k) *
               (kHasFourBits ? load_four_bits(b.block(j), k) : Unscaled()(load_bytes(b.block(j) + k)));
      }
      dots.sums[0][j] += sum * scales[j * b.groups_apart];
    }
    if ((left -= kCodes) == 0) left = group, ++scales;
  }
  float totals[kColumns], probe = 0;
#pragma GCC unroll 4
  for (int64_t j = 0; j < kColumns; ++j) probe += 0 * (totals[j] = dots.total(0, j));
  for (int64_t j = 0; j < kColumns && probe == 0; ++j) {
    const float total = totals[j] / (kHasFourBits ? kExcessOfFourBits : 1);
    result.data[j * apart] = add ? result.data[j * apart] + total : total;
  }
  return probe == 0;
}

void dot_quantized(Matrix a, Matrix b, Range tiles, Rows result, bool add) {
  const Quantized& q = *b.quantized;
  const int64_t groups = q.row_length / q.group, first = b.first_code / q.row_length, down = a.row_stride;
  const auto dot = [&]<class Formula, bool kHasFourBits>(Formula, std::bool_constant<kHasFourBits>) {
    for_each_tile_of(b.columns, tiles, [&](int64_t j, int64_t apart, auto count) {
      const CodeStreams<kHasFourBits, count()> codes(q, groups, first + j, apart);
      int64_t i = 0;
      for (; count() > 1 && i + kDotRows <= a.rows; i += kDotRows)
        dot_weights<Formula, kDotRows>(a.floats() + i * down, down, q, groups, codes, result.from(i, j),
                                       apart, add);
      for (; count() > 1 && i + 2 <= a.rows; i += 2)
        dot_weights<Formula, 2>(a.floats() + i * down, down, q, groups, codes, result.from(i, j), apart, add);
      for (; i < a.rows; ++i) {
        const float* row = a.floats() + i * down;
        if (std::is_same_v<Formula, Scaled> && dot_blocks(row, q, codes, result.from(i, j), apart, add))
          continue;
        dot_weights<Formula, 1>(row, down, q, groups, codes, result.from(i, j), apart, add);
      }
    });
  };
  const auto has_any = [&](int64_t from, int64_t to) {
    return from < to && has_zeros(q, {(first + from) * groups, (first + to) * groups});
  };
  const int64_t apart = b.columns / kDotColumns;
  for (int64_t j = 0; q.zeros && j < kDotColumns; ++j) {
    for (int64_t i = tiles.first * groups; i < tiles.end * groups; i += 64)
      __builtin_prefetch(q.zeros + (first + j * apart) * groups + i);
  }
  bool with_zeros = has_any(apart * kDotColumns, b.columns);
  for (int64_t j = 0; j < kDotColumns; ++j)
    with_zeros |= has_any(j * apart + tiles.first, j * apart + std::min(tiles.end, apart));
  with_formula(q, with_zeros, dot);
}
