// The loops of rows.h, for vectors of kLanes floats.

using HalfFloats = float __attribute__((vector_size(2 * kLanes)));
using Doubles = double __attribute__((vector_size(4 * kLanes)));

constexpr int64_t kHalfStep = kLanes / 2;

inline Doubles load_as_doubles(const float* from) {
#ifdef TORCH_ORT_WIDEN
  return TORCH_ORT_WIDEN(from);
#else
  HalfFloats x;
  std::memcpy(&x, from, sizeof x);
  return __builtin_convertvector(x, Doubles);
#endif
}

// The first `count` floats, then `filler`.
inline Floats load_part(const float* from, int64_t count, float filler) {
  Floats x = splat(filler);
  std::memcpy(&x, from, count * sizeof(float));
  return x;
}

// Combines the lanes of a vector of T, half against half.
template <class T, class Vector, class Combine>
inline T fold(Vector x, Combine combine) {
  if constexpr (sizeof x == 2 * sizeof(T)) {
    return combine(x[0], x[1]);
  } else {
    typedef T Half __attribute__((vector_size(sizeof(Vector) / 2)));
    Half halves[2];
    std::memcpy(halves, &x, sizeof x);
    return fold<T>(combine(halves[0], halves[1]), combine);
  }
}

struct Plus {
  template <class T>
  T operator()(T a, T b) const {
    return a + b;
  }
};

struct Larger {
  template <class T>
  T operator()(T a, T b) const {
    return a > b ? a : b;
  }
};

// Sums in double precision, where `grad` is null for the deviations' own.
[[gnu::always_inline]] inline Sums sums(const float* grad, const float* x, double center, int64_t n) {
  Doubles plain[2]{}, product[2]{};
  int64_t i = 0;
  for (; i + kStep <= n; i += kStep) {
    for (int half = 0; half < 2; ++half) {
      Doubles b = load_as_doubles(x + i + half * kHalfStep) - center;
      Doubles a = grad ? load_as_doubles(grad + i + half * kHalfStep) : b;
      plain[half] += a;
      product[half] += a * b;
    }
  }
  Sums result{fold<double>(plain[0] + plain[1], Plus()), fold<double>(product[0] + product[1], Plus())};
  for (; i < n; ++i) {
    double b = x[i] - center, a = grad ? grad[i] : b;
    result.plain += a;
    result.product += a * b;
  }
  return result;
}

Sums deviations(const float* x, float center, int64_t n) { return sums(nullptr, x, center, n); }

[[gnu::nonnull]] Sums gradient_sums(const float* grad, const float* x, float center, int64_t n) {
  return sums(grad, x, center, n);
}

void add_to_columns(const float* grad, const float* x, const float* centers, double* __restrict plain,
                    double* __restrict product, int64_t n) {
  for (int64_t i = 0; i < n; ++i) {
    double b = double{x[i]} - centers[i], a = grad ? grad[i] : b;
    plain[i] += a;
    product[i] += a * b;
  }
}

void layer_norm(const float* x, float mean, float rstd, const float* weight, const float* bias,
                float* __restrict y, int64_t n) {
  for (int64_t i = 0; i < n; ++i) y[i] = (x[i] - mean) * rstd * weight[i] + bias[i];
}

void layer_norm_backward(const float* grad, const float* x, float mean, float rstd, const float* weight,
                         float* __restrict grad_x, float* __restrict grad_weight, float* __restrict grad_bias,
                         int64_t n) {
  for (int64_t i = 0; i < n; ++i) {
    grad_x[i] = grad[i] * weight[i];
    grad_weight[i] += grad[i] * ((x[i] - mean) * rstd);
    grad_bias[i] += grad[i];
  }
  Sums total = gradient_sums(grad_x, x, mean, n);
  float offset = total.plain / n, slope = total.product / n * rstd * rstd;
  for (int64_t i = 0; i < n; ++i) grad_x[i] = (grad_x[i] - offset - (x[i] - mean) * slope) * rstd;
}

// exp(x) times 2^kShift, if that is a normal number and x is at most 89: a third less work than `exp`.
template <int kShift>
inline Floats normal_exp(Floats x) {
  constexpr float kRounder = 0x1.8p23f + 127 + kShift;
  Floats rounded = x * 1.44269504f + kRounder, n = rounded - kRounder;
  Floats r = x - n * kLn2High - n * kLn2Low;
  Floats y = polynomial(r, 1.f / 5040, 1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f);
  using Bits = uint32_t __attribute__((vector_size(sizeof(Floats))));
  return y * (Floats)((Bits)rounded << 23);
}

// Zero where it would be subnormal, so there is no slow arithmetic later.
inline Floats flushed_exp(Floats x) { return x < -87.f ? Floats{} : normal_exp<0>(x); }

// For x up to 0, with its subnormals. Arithmetic that underflows is slow, so a masked score does none.
inline Floats whole_exp(Floats x) { return (x < -104.f ? Floats{} : normal_exp<64>(x)) * 0x1p-64f; }

// A row of -inf gives zeros if `kIsSafe`, and otherwise NaN.
template <bool kIsSafe>
float softmax(const float* x, float* y, int64_t n) {
  constexpr auto power_of = kIsSafe ? flushed_exp : whole_exp;
  // Sums of this many floats lose next to nothing.
  constexpr int64_t kBlock = 1024;
  int64_t whole = n - n % kStep;
  Floats tail = whole < n ? load_part(x + whole, n - whole, -kInfinity) : splat(-kInfinity), tops = tail;
  for (int64_t i = 0; i < whole; i += kStep) tops = Larger()(load(x + i), tops);
  // A NaN may be missed here, but not by the sum.
  float top = fold<float>(tops, Larger());
  if (kIsSafe && top == -kInfinity) top = 0;

  double sum = 0;
  if (whole < n) {
    tail = power_of(tail - top);
    std::memcpy(y + whole, &tail, (n - whole) * sizeof(float));
    sum = fold<float>(tail, Plus());
  }
  for (int64_t start = 0; start < whole; start += kBlock) {
    Floats block{};
    for (int64_t i = start, end = start + kBlock < whole ? start + kBlock : whole; i < end; i += kStep) {
      Floats power = power_of(load(x + i) - top);
      store(y + i, power);
      block += power;
    }
    sum += fold<float>(block, Plus());
  }
  if (sum == 0) return 0;
  float scale = 1 / static_cast<float>(sum);
  for (int64_t i = 0; i < n; ++i) y[i] *= scale;
  return kIsSafe ? top + __builtin_logf(sum) : 0;
}

void softmax_backward(const float* grad, const float* y, float* __restrict grad_x, int64_t n) {
  float expected = gradient_sums(grad, y, 0, n).product;
  for (int64_t i = 0; i < n; ++i) grad_x[i] = y[i] * (grad[i] - expected);
}

void scale_and_add(float* __restrict x, float scale, const float* addend, int64_t n) {
  for (int64_t i = 0; i < n; ++i) x[i] = x[i] * scale + (addend ? addend[i] : 0);
}

inline Floats shifted_exp(Floats x, float shift) {
  x -= shift;
  return flushed_exp(x > 89.f ? splat(89) : x);
}

void attention_backward(float* __restrict scores, float* __restrict grad, float logsumexp, float expected,
                        float scale, int64_t n) {
  int64_t whole = n - n % kStep;
  for (int64_t i = 0; i < whole; i += kStep) store(scores + i, shifted_exp(load(scores + i), logsumexp));
  Floats tail = shifted_exp(load_part(scores + whole, n - whole, -kInfinity), logsumexp);
  std::memcpy(scores + whole, &tail, (n - whole) * sizeof(float));
  for (int64_t i = 0; i < n; ++i) grad[i] = scores[i] * (grad[i] - expected) * scale;
}

constexpr RowLoops kRowLoops{deviations,          gradient_sums,     add_to_columns, layer_norm,
                             layer_norm_backward, softmax<true>,     softmax<false>, softmax_backward,
                             scale_and_add,       attention_backward};
