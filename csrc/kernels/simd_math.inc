// Vectors of kLanes floats, and functions of them that are good to about two units in the last place.

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));

constexpr int64_t kStep = kLanes;
constexpr float kInfinity = std::numeric_limits<float>::infinity();
// ln 2 in two parts, the first with so few bits that its product with an exponent is exact.
constexpr float kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;

inline Floats splat(float x) { return x - Floats{}; }

inline Floats load(const float* from) {
  Floats x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

inline void store(float* to, Floats x) { std::memcpy(to, &x, sizeof x); }
inline Floats truth(Ints mask) { return (Floats)(mask & (Ints)splat(1)); }
inline Floats abs(Floats x) { return (Floats)((Ints)x & INT32_MAX); }
inline Floats with_sign_of(Floats sign, Floats x) { return (Floats)((Ints)x | ((Ints)sign & INT32_MIN)); }
inline Floats maximum(Floats a, Floats b) { return (a >= b) | (a != a) ? a : b; }
inline Floats minimum(Floats a, Floats b) { return (a <= b) | (a != a) ? a : b; }

inline Floats sqrt(Floats x) {
#ifdef TORCH_ORT_SQRT
  return TORCH_ORT_SQRT(x);
#else
  for (size_t i = 0; i < kLanes; ++i) x[i] = __builtin_sqrtf(x[i]);
  return x;
#endif
}

// Coefficients come highest power first.
template <class... Coefficients>
inline Floats polynomial(Floats x, float first, Coefficients... rest) {
  Floats sum = splat(first);
  ((sum = sum * x + rest), ...);
  return sum;
}

inline Floats exp(Floats x) {
  x = x < -104.f ? splat(-104) : x;
  x = x > 89.f ? splat(89) : x;
  constexpr float kRounder = 0x1.8p23f;
  Floats rounded = x * 1.44269504f + kRounder, n = rounded - kRounder;
  Floats r = x - n * kLn2High - n * kLn2Low;
  Floats y = polynomial(r, 1.f / 5040, 1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f) * (r * r) + r + 1;
  // 2^n in two factors, as it may be subnormal or overflow.
  Ints whole = (Ints)rounded - (Ints)splat(kRounder), half = whole >> 1;
  return y * (Floats)((half + 127) << 23) * (Floats)((whole - half + 127) << 23);
}

inline Floats log(Floats x) {
  Ints is_subnormal = x < 0x1p-126f;
  Ints bits = (Ints)(is_subnormal ? abs(x) * 0x1p23f : x);
  Ints exponent = (bits - (Ints)splat(0.70710678f)) >> 23;
  Floats f = (Floats)(bits - exponent * (1 << 23)) - 1;
  Floats n = __builtin_convertvector(exponent + (is_subnormal & -23), Floats);
  // log(1 + f) = 2 atanh(s) = f - s (f - 2 s^2/3 - 2 s^4/5 - ...)
  Floats s = f / (2 + f), z = s * s;
  Floats y = f - s * (f - z * polynomial(z, 2.f / 9, 2.f / 7, 2.f / 5, 2.f / 3)) + n * kLn2Low + n * kLn2High;
  y = x < kInfinity ? y : x;
  y = x == 0 ? splat(-kInfinity) : y;
  return x < 0 ? splat(std::numeric_limits<float>::quiet_NaN()) : y;
}

// In doubles, as the error of the logarithm grows by the exponent. So a result that a float holds is exact.
inline Floats pow(Floats x, Floats y) {
  using Doubles = double __attribute__((vector_size(8 * kLanes)));
  using Longs = int64_t __attribute__((vector_size(8 * kLanes)));
  constexpr double kLn2 = std::numbers::ln2, kRounder = 0x1.8p52;
  const Floats size = abs(x);
  const Ints is_subnormal = size < 0x1p-126f, bits = (Ints)(is_subnormal ? size * 0x1p23f : size);
  const Ints exponent = (bits - (Ints)splat(0.70710678f)) >> 23;
  const Doubles m = __builtin_convertvector((Floats)(bits - exponent * (1 << 23)), Doubles);
  const Doubles s = (m - 1) / (m + 1), z = s * s;
  Doubles series = z * (2. / 13) + 2. / 11;
  for (double term : {2. / 9, 2. / 7, 2. / 5, 2. / 3, 2.}) series = series * z + term;
  const Doubles log2 =
      s * series * (1 / kLn2) + __builtin_convertvector(exponent + (is_subnormal & -23), Doubles);
  const Doubles t = log2 * __builtin_convertvector(y, Doubles), rounded = t + kRounder;
  const Doubles r = (t - (rounded - kRounder)) * kLn2;
  series = r * (1. / 362880) + 1. / 40320;
  for (double term : {1. / 5040, 1. / 720, 1. / 120, 1. / 24, 1. / 6, 0.5, 1., 1.})
    series = series * r + term;
  Floats result = __builtin_convertvector((Doubles)((Longs)series + ((Longs)rounded << 52)), Floats);

  const Floats power = size == 0          ? y * -kInfinity
                       : size < kInfinity ? __builtin_convertvector(t, Floats)
                                          : size * y;
  result = power > 200.f ? splat(kInfinity) : power < -200.f ? Floats{} : power == power ? result : power;
  const Ints whole = __builtin_convertvector(abs(y) < 0x1p24f ? y : Floats{}, Ints);
  const Ints is_fraction = (abs(y) < 0x1p24f) & (__builtin_convertvector(whole, Floats) != y);
  result = (y == 0) | (x == 1) | ((x == -1) & (y == y)) ? splat(1) : result;
  result = (Floats)((Ints)result | ((Ints)x & (whole << 31) & ~is_fraction));
  return (x < 0) & (size < kInfinity) & is_fraction ? splat(std::numeric_limits<float>::quiet_NaN()) : result;
}

// Ties go to the even number.
inline Floats nearest(Floats x) { return abs(x) < 0x1p23f ? with_sign_of(x, abs(x) + 0x1p23f - 0x1p23f) : x; }

inline Floats floor(Floats x) {
  const Floats whole = nearest(x);
  return whole > x ? whole - 1 : whole;
}

// `y`, with `exact(lane)` in each of the lanes that `mask` picks.
template <class Exact>
inline Floats mended(Floats y, Ints mask, const Exact& exact) {
  const Ints none{};
  if (std::memcmp(&mask, &none, sizeof none) == 0) return y;
  for (size_t i = 0; i < kLanes; ++i) {
    if (mask[i]) y[i] = exact(i);
  }
  return y;
}

// Exact, as the product of a small quotient and a float fits a double.
inline Floats fmod(Floats x, Floats y) {
  using Doubles = double __attribute__((vector_size(8 * kLanes)));
  const Floats size = abs(y), quotient = abs(x) / size;
  const Doubles whole = __builtin_convertvector(floor(quotient), Doubles);
  const Floats rest = __builtin_convertvector(
      __builtin_convertvector(abs(x), Doubles) - whole * __builtin_convertvector(size, Doubles), Floats);
  // The quotient may have been rounded up to a whole number.
  const Ints is_plain = (quotient < 0x1p22f) & (rest >= 0);
  return mended(with_sign_of(x, rest), ~is_plain, [&](size_t i) { return __builtin_fmodf(x[i], y[i]); });
}

// The sine or cosine. In doubles, so that a result near zero keeps its digits, and that of 0 is exact.
template <bool kIsCosine>
inline Floats wave(Floats x) {
  using Doubles = double __attribute__((vector_size(8 * kLanes)));
  // pi in two parts, the first with so few bits that its product with the turns below kLimit is exact.
  constexpr double kPiHigh = 0x1.921fb54p1, kPiLow = 0x1.10b4611a62633p-29, kPhase = kIsCosine ? 0.5 : 0;
  constexpr float kLimit = 0x1p22f;
  const Doubles angle = __builtin_convertvector(x, Doubles);
  const Doubles turns = angle * std::numbers::inv_pi + kPhase + 0x1.8p52 - 0x1.8p52;
  const Doubles r = angle - (turns - kPhase) * kPiHigh - (turns - kPhase) * kPiLow, z = r * r;
  Doubles series = z * (1. / 6227020800) - 1. / 39916800;
  for (double term : {1. / 362880, -1. / 5040, 1. / 120, -1. / 6, 1.}) series = series * z + term;
  Floats y = __builtin_convertvector(r * series, Floats);
  y = (Floats)((Ints)y ^ ((Ints)(__builtin_convertvector(turns, Floats) + 0x1.8p23f) << 31));
  return mended(y, abs(x) >= kLimit,
                [&](size_t i) { return kIsCosine ? __builtin_cosf(x[i]) : __builtin_sinf(x[i]); });
}

// The polynomials of tanh and erf are least-squares fits.
inline Floats tanh(Floats x) {
  Floats t = abs(x), z = x * x;
  Floats near = t + t * z *
                        polynomial(z, -5.731053056e-03f, 2.066460360e-02f, -5.374840751e-02f,
                                   1.333156076e-01f, -3.333328712e-01f);
  return with_sign_of(x, t < 0.625f ? near : 1 - 2 / (exp(2 * t) + 1));
}

inline Floats erf(Floats x) {
  Floats t = minimum(abs(x), splat(4));
  Floats near = t + t * polynomial(t * t, 7.933042185e-05f, -8.034710192e-04f, 5.191202646e-03f,
                                   -2.685539084e-02f, 1.128362550e-01f, -3.761262985e-01f, 1.283791666e-01f);
  // The fourth root of erfc is smooth enough for a polynomial, which takes half the time of an exponential.
  Floats root =
      polynomial(t - 1, -1.823886123e-05f, -3.139438923e-05f, 1.493542106e-03f, -5.752951372e-03f,
                 -3.506189212e-03f, 5.070843548e-02f, 4.347033333e-03f, -4.154874980e-01f, 6.297695637e-01f);
  Floats square = root * root;
  return with_sign_of(x, t < 1 ? near : 1 - square * square);
}
