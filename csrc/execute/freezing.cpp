#include "execute/freezing.h"

#include <c10/util/ScopeExit.h>

#include <unordered_set>

namespace torch_ort {
namespace {

// Below this size, packing the weights saves less than a second session costs.
constexpr size_t kLeastFrozenBytes = 16 << 10;
// In runs: how long weights must first stay the same, and after how long their executable has paid for
// itself.
constexpr int64_t kLeastPatience = 2, kRunsToRepay = 100;
// Guards that refuse this many runs, and one in as many, assume too much of the sizes.
constexpr int64_t kMostRefusals = 4;
// A provider keeps its own copy of a constant. So weights of more bytes than this are in one executable only,
// which gives way to another that has run this often, and over twice as often as itself.
constexpr size_t kMostBytesHeldTwice = 1 << 20;
constexpr int64_t kLeastWaitForHolders = 3;

auto& all_frozen = *new std::vector<std::weak_ptr<Frozen>>;

}  // namespace

// An executable with some weights built in.
struct Frozen {
  struct Constant {
    int slot;
    uint64_t version;
    BufferPtr buffer;
  };
  // Declared first to outlive the sessions, which may point into them. A run that outlives `drop` has them in
  // its batch.
  std::vector<Constant> constants;
  std::shared_ptr<RunPool> runs;
  int64_t run_count = 0, refusals = 0;
  bool was_written = false, gave_way = false;

  void drop() {
    was_written |= std::ranges::any_of(constants, [](const Constant& c) {
      return c.buffer->alive && (c.buffer->shared || c.buffer->version != c.version);
    });
    runs = nullptr;
    constants.clear();
  }

  // Weights that were written, as they are between accumulated gradients, are likely to be so again. Those
  // that were replaced more likely belong to another model of the same form.
  int64_t next_patience(int64_t patience) const {
    return run_count >= kRunsToRepay ? kLeastPatience : was_written ? patience * 8 : patience + 1;
  }

  bool is_too_narrow() const { return refusals >= kMostRefusals && refusals * kMostRefusals > run_count; }

  bool is_stale() const {
    return !runs || std::ranges::any_of(constants, [](const Constant& c) {
      return !c.buffer->alive || c.buffer->shared || c.buffer->version != c.version;
    });
  }
};

Freezer::Freezer(const Plan& plan)
    : weights_(plan.weights),
      has_fixed_sizes_(plan.has_fixed_sizes),
      patience_(kLeastPatience),
      wait_for_holders_(kLeastWaitForHolders) {}

std::vector<int> Freezer::steady_weights(const Batch& batch) {
  history_.resize(weights_.size());
  std::vector<int> steady;
  size_t nbytes = 0;
  for (size_t i = 0; i < weights_.size(); ++i) {
    const Buffer& buffer = *batch.slots[weights_[i]];
    auto& [version, runs] = history_[i];
    runs = std::exchange(version, buffer.version) == buffer.version ? runs + 1 : 0;
    if (runs < patience_ || buffer.shared || buffer.failure || !buffer.alive) continue;
    steady.push_back(weights_[i]);
    nbytes += buffer.nbytes;
  }
  return nbytes >= kLeastFrozenBytes ? steady : std::vector<int>();
}

Choice Freezer::choose(const Batch& batch, const std::shared_ptr<Provider>& provider) {
  if (is_building_) return {};
  if (frozen_) {
    auto is_current = [&](const Frozen::Constant& c) { return batch.slots[c.slot]->version == c.version; };
    if (frozen_->runs && std::ranges::all_of(frozen_->constants, is_current)) {
      RunPool::Loan run = frozen_->runs->lend(batch);
      ++(run ? frozen_->run_count : frozen_->refusals);
      if (!run && sizes_ == Sizes::Symbolic && frozen_->is_too_narrow()) {
        sizes_ = Sizes::Varying;
        std::exchange(frozen_, nullptr)->drop();
      }
      return {std::move(run), false, true};
    }
    frozen_->drop();
    if (frozen_->gave_way)
      wait_for_holders_ = frozen_->run_count >= kRunsToRepay ? kLeastWaitForHolders : wait_for_holders_ * 8;
    patience_ = frozen_->next_patience(patience_);
    frozen_ = nullptr;
    history_.clear();
  }
  std::vector<int> slots = steady_weights(batch);
  if (slots.empty() || !may_have(batch, slots)) return {};
  try {
    return freeze(batch, provider, slots);
  } catch (const std::exception& error) {
    patience_ = is_out_of_memory(error) ? patience_ * 8 : int64_t{1} << 40;
    throw;
  }
}

bool Freezer::may_have(const Batch& batch, const std::vector<int>& slots) {
  std::unordered_set<const Buffer*> wanted;
  for (int slot : slots) wanted.insert(batch.slots[slot]);
  std::vector<std::shared_ptr<Frozen>> holders;
  size_t held = 0;
  int64_t runs = 0;
  for (const auto& watched : all_frozen) {
    const auto other = watched.lock();
    if (!other) continue;
    const size_t before = held;
    for (const auto& constant : other->constants)
      held += wanted.contains(constant.buffer.get()) ? constant.buffer->nbytes : 0;
    if (held > before) holders.push_back(other), runs += other->run_count;
  }
  if (held <= kMostBytesHeldTwice) return true;
  if (runs_without_++ == 0) runs_of_holders_ = runs;
  if (runs_without_ <= wait_for_holders_) return false;
  if (std::exchange(runs_without_, 0) <= 2 * (runs - runs_of_holders_) + 1) return false;
  for (const auto& holder : holders) holder->gave_way = true, holder->drop();
  return true;
}

Choice Freezer::freeze(const Batch& batch, const std::shared_ptr<Provider>& provider,
                       const std::vector<int>& slots) {
  auto frozen = std::make_shared<Frozen>();
  // The versions come first, as a signal's handler may write a weight that the compiler has already read.
  for (int slot : slots)
    frozen->constants.push_back({slot, batch.slots[slot]->version, pointer_to(*batch.slots[slot])});
  is_building_ = true;
  auto built = c10::make_scope_exit([&] { is_building_ = false; });
  frozen->runs = std::make_shared<RunPool>(
      build_executable(batch, provider, {slots, sizes_, has_fixed_sizes_ ? 0 : INT64_MAX}));
  all_frozen.push_back(frozen);
  frozen_ = frozen;
  return {frozen->runs->lend(batch), true, true};
}

Choice with_all_constant(const Batch& batch, const std::shared_ptr<Provider>& provider) {
  std::unordered_set<const Buffer*> written;
  for (const Record& record : batch.records) record.for_each_written([&](Buffer& b) { written.insert(&b); });
  std::vector<int> slots;
  for (size_t slot = 0; slot < batch.slots.size(); ++slot) {
    const Buffer* buffer = batch.slots[slot];
    if (buffer->alive && buffer->nbytes && !buffer->shared && !written.contains(buffer))
      slots.push_back(slot);
  }
  return {std::make_shared<RunPool>(build_executable(batch, provider, {slots}))->lend(batch), true,
          !slots.empty()};
}

void drop_stale_constants() {
  auto drop_if_stale = [](const std::weak_ptr<Frozen>& watched) {
    auto frozen = watched.lock();
    if (frozen && !frozen->is_stale()) return false;
    if (frozen) frozen->drop();
    return true;
  };
  std::erase_if(all_frozen, drop_if_stale);
}

}  // namespace torch_ort
