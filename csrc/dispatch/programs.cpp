#include "dispatch/programs.h"

#include <unordered_set>

#include "dispatch/compiler.h"
#include "dispatch/modes.h"

namespace torch_ort {
namespace {

// A session costs about as much memory as eight of its ops do.
constexpr size_t kCostOfSession = 8, kMostCachedOps = 48 * 1024, kBytesPerOp = 32 << 10;
constexpr size_t kMostVariantsOfOp = 64, kMostVariantsOfSequence = 12;
// Below this size, packing the weights saves less than a second session costs.
constexpr size_t kLeastFrozenBytes = 16 << 10;
// In runs: how long weights must first stay the same, and after how long their program has paid for itself.
constexpr int64_t kLeastPatience = 2, kRunsToRepay = 100;

// A program with some weights built in.
struct Frozen {
  struct Constant {
    int slot;
    uint64_t version;
    BufferPtr buffer;
  };
  // Declared first to outlive the sessions, which may point into them.
  std::vector<Constant> constants;
  std::shared_ptr<Program> program;
  int64_t runs = 0;
  bool was_written = false;

  void drop() {
    was_written |= std::ranges::any_of(constants, [](const Constant& c) {
      return c.buffer->alive && (c.buffer->shared || c.buffer->version != c.version);
    });
    program = nullptr;
    constants.clear();
  }

  // Weights that were written, as they are between accumulated gradients, are likely to be so again. Those
  // that were replaced more likely belong to another model of the same form.
  int64_t next_patience(int64_t patience) const {
    return runs >= kRunsToRepay ? kLeastPatience : was_written ? patience * 8 : patience + 1;
  }

  bool is_stale() const {
    return !program || program->has_waste() || std::ranges::any_of(constants, [](const Constant& c) {
      return !c.buffer->alive || c.buffer->shared || c.buffer->version != c.version;
    });
  }
};

struct Variant {
  std::shared_ptr<Program> program;
  // For each weight: the version last seen, and for how many runs since it has stayed the same.
  std::vector<std::pair<uint64_t, int64_t>> history;
  int64_t patience = kLeastPatience;
  std::shared_ptr<Frozen> frozen;
};

// The programs for one key, which differ in their guards.
struct Variants {
  std::vector<Variant> variants;
  int64_t misses = 0;
  bool cannot_fuse = false;
};

auto& all_frozen = *new std::vector<std::weak_ptr<Frozen>>;

std::shared_ptr<Variants> variants_of(const Batch& batch, Provider& provider) {
  if (!provider.programs)
    provider.programs =
        std::make_shared<Cache<Variants>>(std::min(kMostCachedOps, host_capacity() / 4 / kBytesPerOp));
  auto& cache = *static_cast<Cache<Variants>*>(provider.programs.get());
  if (auto found = cache.find(batch.key)) return found;
  return cache.insert(batch.key, {}, kCostOfSession + batch.records.size());
}

Variant* find(Variants& entry, const Batch& batch) {
  for (Variant& variant : entry.variants) {
    if (variant.program->accepts(batch)) return &variant;
  }
  return nullptr;
}

std::shared_ptr<Program> build(const Batch& batch, const std::shared_ptr<Provider>& provider,
                               const std::vector<int>& frozen = {}) {
  auto attempt = [&](bool fixed) {
    return std::make_shared<Program>(compiler().compile_program(batch, provider, frozen, fixed), batch,
                                     *provider);
  };
  try {
    return attempt(/*fixed=*/false);
  } catch (const Ort::Exception&) {
    if (provider->is_cpu()) throw;
    return attempt(/*fixed=*/true);  // A provider may claim a node, and then find that it needs its sizes.
  }
}

// The slots whose contents have stayed the same for long enough, if they are worth a program.
std::vector<int> steady_weights(Variant& variant, const Batch& batch) {
  const std::vector<int>& weights = variant.program->weights();
  variant.history.resize(weights.size());
  std::vector<int> steady;
  size_t nbytes = 0;
  for (size_t i = 0; i < weights.size(); ++i) {
    const Buffer& buffer = *batch.slots[weights[i]];
    auto& [version, runs] = variant.history[i];
    runs = std::exchange(version, buffer.version) == buffer.version ? runs + 1 : 0;
    if (runs < variant.patience || buffer.shared || buffer.failure || !buffer.alive) continue;
    steady.push_back(weights[i]);
    nbytes += buffer.nbytes;
  }
  return nbytes >= kLeastFrozenBytes ? steady : std::vector<int>();
}

Choice with_constants(Variant& variant, const Batch& batch, const std::shared_ptr<Provider>& provider) {
  if (variant.frozen) {
    Frozen& frozen = *variant.frozen;
    auto is_current = [&](const Frozen::Constant& c) { return batch.slots[c.slot]->version == c.version; };
    if (frozen.program && std::ranges::all_of(frozen.constants, is_current)) {
      if (!frozen.program->accepts(batch)) return {variant.program};
      ++frozen.runs;
      return {frozen.program, false, true};
    }
    frozen.drop();
    variant.patience = frozen.next_patience(variant.patience);
    variant.frozen = nullptr;
    variant.history.clear();
  }
  std::vector<int> slots = steady_weights(variant, batch);
  if (slots.empty()) return {variant.program};
  auto program = build(batch, provider, slots);  // First, as a signal handler may flush meanwhile.
  variant.frozen = std::make_shared<Frozen>();
  variant.frozen->program = std::move(program);
  for (int slot : slots) {
    Buffer* buffer = batch.slots[slot];
    variant.frozen->constants.push_back(
        {slot, buffer->version, BufferPtr::unsafe_reclaim_from_nonowning(buffer)});
  }
  all_frozen.push_back(variant.frozen);
  return {variant.frozen->program, true, true};
}

// A program for one run, in which all that the batch reads and does not write is constant.
Choice with_all_constant(const Batch& batch, const std::shared_ptr<Provider>& provider) {
  std::unordered_set<const Buffer*> written;
  for (const Record& record : batch.records) record.for_each_written([&](Buffer& b) { written.insert(&b); });
  std::vector<int> slots;
  for (size_t slot = 0; slot < batch.slots.size(); ++slot) {
    const Buffer* buffer = batch.slots[slot];
    if (buffer->alive && buffer->nbytes && !buffer->shared && !written.contains(buffer))
      slots.push_back(slot);
  }
  return {build(batch, provider, slots), true, !slots.empty()};
}

// The program whose guards hold, built if there is none.
Choice at_first_sight(const Batch& batch, const std::shared_ptr<Provider>& provider, size_t most_variants) {
  auto entry = variants_of(batch, *provider);
  if (Variant* variant = find(*entry, batch)) return {variant->program};
  auto program = build(batch, provider);
  if (entry->variants.size() >= most_variants) entry->variants.pop_back();
  entry->variants.insert(entry->variants.begin(), Variant{program});
  return {program, true};
}

}  // namespace

Choice program_for_op(const Batch& batch, const std::shared_ptr<Provider>& provider) {
  return at_first_sight(batch, provider, kMostVariantsOfOp);
}

Choice program_for_sequence(const Batch& batch, const std::shared_ptr<Provider>& provider) {
  auto entry = variants_of(batch, *provider);
  Variant* variant = find(*entry, batch);
  try {
    if (Warmth stage = modes().stage; stage != Warmth::AsItRecurs) {
      if (stage == Warmth::Alone) return {};
      if (stage == Warmth::Frozen) return with_all_constant(batch, provider);
      return at_first_sight(batch, provider, kMostVariantsOfSequence);
    }
    if (variant) return with_constants(*variant, batch, provider);
    // Each further variant must be asked for more often, so ever-new guards do not mean ever-new sessions.
    size_t count = entry->variants.size();
    if (entry->cannot_fuse || count == kMostVariantsOfSequence || ++entry->misses < int64_t{2} << count / 2)
      return {};
    entry->misses = 0;
    Variant& added = entry->variants.emplace_back(Variant{build(batch, provider)});
    steady_weights(added, batch);
    return {added.program, true};
  } catch (const std::exception& error) {
    if (is_out_of_memory(error)) {  // There may be room another time.
      if (variant) variant->patience *= 8;
      return {variant ? variant->program : nullptr};
    }
    TORCH_WARN("ort could not build ", variant ? "constant weights into" : "one graph for", " a sequence of ",
               batch.records.size(), " ops, which will run more slowly: ", plain_message(error));
    if (variant) variant->patience = int64_t{1} << 40;
    entry->cannot_fuse |= !variant;
    return {variant ? variant->program : nullptr};
  }
}

void drop_stale_constants() {
  auto drop_if_stale = [](const std::weak_ptr<Frozen>& watched) {
    auto frozen = watched.lock();
    if (frozen && !frozen->is_stale()) return false;
    if (frozen) frozen->drop();
    return true;
  };
  // A program that goes may leave its packed weights with another, which must then go too.
  while (std::erase_if(all_frozen, drop_if_stale) > 0) {
  }
}

}  // namespace torch_ort
