// The loops of halves.h, and loads and stores of any float.

using Unsigneds = uint32_t __attribute__((vector_size(4 * kLanes)));

inline Ints lane_numbers() {
  Ints numbers;
  for (size_t i = 0; i < kLanes; ++i) numbers[i] = i;
  return numbers;
}

inline Floats load_widened(const float* from) { return load(from); }

inline Floats load_widened(const c10::Half* from) {
#ifdef TORCH_ORT_FROM_HALVES
  return TORCH_ORT_FROM_HALVES(from);
#else
  Floats x;
  for (size_t i = 0; i < kLanes; ++i) x[i] = from[i];
  return x;
#endif
}

inline Floats load_widened(const c10::BFloat16* from) {
#ifdef TORCH_ORT_FROM_SHORTS
  return (Floats)((Ints)TORCH_ORT_FROM_SHORTS(from) << 16);
#else
  Floats x;
  for (size_t i = 0; i < kLanes; ++i) x[i] = from[i];
  return x;
#endif
}

// At most `count` elements, then zeros.
template <class T>
inline Floats load_some(const T* from, int64_t count) {
  if (count >= kStep) return load_widened(from);
#ifdef TORCH_ORT_LOAD_SOME
  if constexpr (std::is_same_v<T, float>) return TORCH_ORT_LOAD_SOME(from, count);
#endif
  T some[kLanes] = {};
  for (int64_t i = 0; i < count; ++i) some[i] = from[i];
  return load_widened(some);
}

inline void store_some(float* to, Floats x, int64_t count) {
  if (count >= kStep) return store(to, x);
#ifdef TORCH_ORT_STORE_SOME
  TORCH_ORT_STORE_SOME(to, x, count);
#else
  for (int64_t i = 0; i < count; ++i) to[i] = x[i];
#endif
}

template <class T>
inline Floats rounded(Floats x) {
  if constexpr (std::is_same_v<T, c10::BFloat16>) {
    const Unsigneds bits = (Unsigneds)x;
    const Floats nearest = (Floats)((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000);
    return x == x ? nearest : splat(std::numeric_limits<float>::quiet_NaN());
  } else if constexpr (std::is_same_v<T, c10::Half>) {
#ifdef TORCH_ORT_TO_HALVES
    const auto halves = TORCH_ORT_TO_HALVES(x);
    return TORCH_ORT_FROM_HALVES(&halves);
#else
    for (size_t i = 0; i < kLanes; ++i) x[i] = T(x[i]);
#endif
  }
  return x;
}

inline void store(c10::BFloat16* to, Floats x) {
  using Shorts = uint16_t __attribute__((vector_size(2 * kLanes)));
  const Shorts bits = __builtin_convertvector((Unsigneds)rounded<c10::BFloat16>(x) >> 16, Shorts);
  std::memcpy(static_cast<void*>(to), &bits, sizeof bits);
}

inline void store(c10::Half* to, Floats x) {
#ifdef TORCH_ORT_TO_HALVES
  const auto halves = TORCH_ORT_TO_HALVES(x);
  std::memcpy(static_cast<void*>(to), &halves, sizeof halves);
#else
  for (size_t i = 0; i < kLanes; ++i) to[i] = x[i];
#endif
}

// Calls `function` with a value of the type that `element` names.
template <class Function>
inline void with_type_of(Element element, const Function& function) {
  if (element == Element::kFloat) return function(float{});
  if (element == Element::kHalf) return function(c10::Half{});
  function(c10::BFloat16{});
}

template <class From, class To>
inline void convert(const From* from, To* to, int64_t n) {
  int64_t i = 0;
  for (; i + kStep <= n; i += kStep) store(to + i, load_widened(from + i));
  for (; i < n; ++i) to[i] = static_cast<float>(from[i]);
}

void widen(const void* from, Element element, float* to, int64_t n) {
  with_type_of(element, [&]<class T>(T) { convert(static_cast<const T*>(from), to, n); });
}

void narrow(const float* from, Element element, void* to, int64_t n) {
  with_type_of(element, [&]<class T>(T) { convert(from, static_cast<T*>(to), n); });
}

void round_each(Element element, float* x, int64_t n) {
  if (element == Element::kFloat) return;
  with_type_of(element, [&]<class T>(T) {
    int64_t i = 0;
    for (; i + kStep <= n; i += kStep) store(x + i, rounded<T>(load(x + i)));
    for (; i < n; ++i) x[i] = T(x[i]);
  });
}

constexpr HalfLoops kHalfLoops{widen, narrow, round_each};
