#include "execute/repeats.h"

#include <c10/util/ScopeExit.h>

#include "execute/freezing.h"
#include "record/modes.h"

namespace torch_ort {
namespace {

// A session costs about as much memory as eight of its ops do.
constexpr size_t kCostOfSession = 8, kMostCachedOps = 48 * 1024, kBytesPerOp = 32 << 10;
constexpr size_t kMostVariantsOfOp = 64, kMostVariantsOfSequence = 12;

struct Variant {
  explicit Variant(std::unique_ptr<const Executable> executable)
      : runs(std::make_shared<RunPool>(std::move(executable))), freezer(runs->executable().plan().weights) {}

  std::shared_ptr<RunPool> runs;
  Freezer freezer;
};

// The executables for one key, which differ in their guards.
struct Variants {
  // Shared, as another thread may change the list while one is being frozen.
  std::vector<std::shared_ptr<Variant>> variants;
  int64_t misses = 0;
  bool cannot_fuse = false, is_building = false;

  // A Run of the variant whose guards hold, if any.
  RunPool::Loan lend(const Batch& batch, std::shared_ptr<Variant>* lender = nullptr) const {
    for (const auto& variant : variants) {
      RunPool::Loan run = variant->runs->lend(batch);
      if (run && lender) *lender = variant;
      if (run) return run;
    }
    return {};
  }
};

Cache<Variants>& cache_of(Provider& provider) {
  static auto& caches = *new std::map<const Provider*, Cache<Variants>>;
  if (auto found = caches.find(&provider); found != caches.end()) return found->second;
  // Taken out before it is destroyed, as its constants may be the last to hold another provider.
  provider.at_end([&provider] { auto ended = caches.extract(&provider); });
  return caches.try_emplace(&provider, std::min(kMostCachedOps, host_capacity() / 4 / kBytesPerOp))
      .first->second;
}

std::shared_ptr<Variants> variants_of(const Batch& batch, Provider& provider) {
  Cache<Variants>& cache = cache_of(provider);
  if (auto found = cache.find(batch.key)) return found;
  return cache.insert(batch.key, {}, kCostOfSession + batch.records.size());
}

// The executable whose guards hold, built if there is none.
Choice at_first_sight(const Batch& batch, const std::shared_ptr<Provider>& provider, size_t most_variants) {
  auto entry = variants_of(batch, *provider);
  if (RunPool::Loan run = entry->lend(batch)) return {std::move(run)};
  auto built = std::make_shared<Variant>(build_executable(batch, provider));
  // Another thread may have built the same meanwhile. That wastes less than waiting for it could.
  if (RunPool::Loan run = entry->lend(batch)) return {std::move(run), true};
  if (entry->variants.size() >= most_variants) entry->variants.pop_back();
  entry->variants.insert(entry->variants.begin(), built);
  return {built->runs->lend(batch), true};
}

// Counts a sequence that has no executable, and builds one if it has recurred. Meanwhile other threads run it
// op by op.
Choice on_miss(Variants& entry, const Batch& batch, const std::shared_ptr<Provider>& provider) {
  size_t count = entry.variants.size();
  if (entry.cannot_fuse || entry.is_building || count >= kMostVariantsOfSequence) return {};
  // Each further variant must be asked for more often, so ever-new guards do not mean ever-new sessions.
  if (++entry.misses < int64_t{2} << count / 2) return {};
  entry.misses = 0;
  entry.is_building = true;
  auto built = c10::make_scope_exit([&] { entry.is_building = false; });
  auto added = std::make_shared<Variant>(build_executable(batch, provider));
  entry.variants.push_back(added);
  added->freezer.steady_weights(batch);
  return {added->runs->lend(batch), true};
}

}  // namespace

Choice choose_for_op(const Batch& batch, const std::shared_ptr<Provider>& provider) {
  return at_first_sight(batch, provider, kMostVariantsOfOp);
}

Choice choose_for_sequence(const Batch& batch, const std::shared_ptr<Provider>& provider) {
  auto entry = variants_of(batch, *provider);
  std::shared_ptr<Variant> variant;
  RunPool::Loan run = entry->lend(batch, &variant);
  try {
    if (Stage stage = modes().stage; stage != Stage::AsItRecurs) {
      if (stage == Stage::Alone) return {};
      if (stage == Stage::Frozen) return with_all_constant(batch, provider);
      if (!variant) return at_first_sight(batch, provider, kMostVariantsOfSequence);
    } else if (!variant) {
      return on_miss(*entry, batch, provider);
    } else if (Choice frozen = variant->freezer.choose(batch, provider); frozen.run) {
      return frozen;
    }
  } catch (const std::exception& error) {
    if (!is_out_of_memory(error)) {  // Otherwise there may be room another time.
      TORCH_WARN("ort could not build ", variant ? "constant weights into" : "one graph for",
                 " a sequence of ", batch.records.size(),
                 " ops, which will run more slowly: ", plain_message(error));
      entry->cannot_fuse |= !variant;
    }
  }
  return {std::move(run)};
}

}  // namespace torch_ort
