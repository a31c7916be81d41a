#include "device/generator.h"

#include <ATen/EmptyTensor.h>

#include <array>
#include <cstring>

#include "device/devices.h"

namespace torch_ort {
namespace {

class Generator final : public c10::GeneratorImpl {
 public:
  explicit Generator(c10::DeviceIndex device)
      : GeneratorImpl({kOrt, device}, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)) {}

  void set_current_seed(uint64_t seed) override { state_ = {.seed = seed}; }
  uint64_t current_seed() const override { return state_.seed; }
  void set_offset(uint64_t offset) override { state_.offset = offset; }
  uint64_t get_offset() const override { return state_.offset; }

  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom());
    return state_.seed;
  }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    at::TensorBase bytes = at::detail::empty_cpu({sizeof(State)}, at::kByte);
    std::memcpy(bytes.mutable_data_ptr(), &state_, sizeof(State));
    return bytes.getIntrusivePtr();
  }

  void set_state(const c10::TensorImpl& bytes) override {
    at::detail::check_rng_state(bytes);
    TORCH_CHECK(bytes.numel() == sizeof(State), "The RNG state of an ort generator has ", sizeof(State),
                " bytes, but got ", bytes.numel(), ".");
    State state;
    std::memcpy(&state, bytes.data(), sizeof(State));
    TORCH_CHECK(state.format == State().format, "Unknown format ", state.format,
                " of an ort generator's state.");
    state_ = state;
  }

 private:
  // Users store these bytes in checkpoints.
  struct State {
    uint64_t format = 1, seed = c10::default_rng_seed_val, offset = 0;
  };

  Generator* clone_impl() const override {
    auto* copy = new Generator(device().index());
    copy->state_ = state_;
    return copy;
  }

  State state_;
};

// The finaliser of SplitMix64.
uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

}  // namespace

at::Generator new_generator(c10::DeviceIndex device) {
  check_index(resolve(device));
  return at::make_generator<Generator>(resolve(device));
}

const at::Generator& default_generator(c10::DeviceIndex device) {
  static auto* generators = [] {
    auto* made = new std::array<at::Generator, kMaxDevices>;
    for (c10::DeviceIndex i = 0; i < kMaxDevices; ++i) ((*made)[i] = new_generator(i)).seed();
    return made;
  }();
  check_index(resolve(device));
  return (*generators)[resolve(device)];
}

uint64_t draw_key(const at::Generator& generator) {
  TORCH_CHECK(generator.device().type() == kOrt, "Expected a 'ort' device type for generator but found '",
              generator.device().type(), "'");
  c10::GeneratorImpl& state = *generator.unsafeGetGeneratorImpl();
  std::lock_guard lock(state.mutex_);
  state.set_offset(state.get_offset() + 1);
  return mix(mix(state.current_seed()) + state.get_offset() * 0x9e3779b97f4a7c15);
}

}  // namespace torch_ort
