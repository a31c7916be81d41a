#include "execute/repeats.h"

#include <c10/util/ScopeExit.h>
#include <c10/util/hash.h>

#include "execute/allowance.h"
#include "execute/freezing.h"
#include "record/modes.h"

namespace torch_ort {
namespace {

// Providers that compile whole models have large graphs, and pay more for losing one.
constexpr size_t kMostCachedBytes = 96 << 20, kMostCachedBytesOfModels = 512 << 20, kBytesOfEntry = 256;
constexpr size_t kMostVariantsOfOp = 64, kMostVariantsOfSequence = 12;

// Runs in a row with the same sizes, after which these get a graph of their own. It doubles each time.
constexpr int64_t kRunsToFixSizes = 16;

struct Variant {
  explicit Variant(std::unique_ptr<const Executable> executable)
      : runs(std::make_shared<RunPool>(std::move(executable))), freezer(plan()) {}

  const Plan& plan() const { return runs->executable().plan(); }

  std::shared_ptr<RunPool> runs;
  Freezer freezer;
};

// Tells when a graph for any sizes has long been run with the same ones.
class SteadySizes {
 public:
  bool are_due(const Batch& batch) {
    size_t sizes = 0;
    for (const Buffer* buffer : batch.slots) sizes = c10::hash_combine(sizes, buffer->nbytes);
    runs_ = std::exchange(last_, sizes) == sizes ? runs_ + 1 : 0;
    if (runs_ < patience_) return false;
    runs_ = 0, patience_ *= 2;
    return true;
  }

 private:
  size_t last_ = 0;
  int64_t runs_ = 0, patience_ = kRunsToFixSizes;
};

// The executables for one key, which differ in their guards.
struct Variants {
  // Shared, as another thread may change the list while one is being frozen.
  std::vector<std::shared_ptr<Variant>> variants;
  Regret regret;
  SteadySizes steady_sizes;
  int64_t built = 0;
  bool cannot_fuse = false, is_building = false;

  size_t footprint(Words key) const {
    size_t bytes = kBytesOfEntry + key.size_bytes();
    for (const auto& variant : variants) bytes += variant->runs->executable().footprint();
    return bytes;
  }

  // Those with fixed sizes come first, as the guards of the others hold for their sizes too.
  void add(const std::shared_ptr<Variant>& variant, size_t most, bool is_preferred) {
    auto is_fixed = [](const auto& other) { return other->plan().has_fixed_sizes; };
    auto others = std::ranges::find_if_not(variants, is_fixed);
    if (variants.size() >= most) {
      // The one that serves all other sizes stays.
      variants.erase(others != variants.begin() ? others - 1 : variants.end() - 1);
      others = std::ranges::find_if_not(variants, is_fixed);
    }
    variants.insert(is_fixed(variant) ? variants.begin() : is_preferred ? others : variants.end(), variant);
    ++built;
  }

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
  const size_t budget = provider.is_cpu() ? kMostCachedBytes : kMostCachedBytesOfModels;
  return caches.try_emplace(&provider, std::min(budget, host_capacity() / 4)).first->second;
}

std::shared_ptr<Variants> variants_of(const Batch& batch, Provider& provider) {
  Cache<Variants>& cache = cache_of(provider);
  if (auto found = cache.find(batch.key)) return found;
  return cache.insert(batch.key, {}, Variants().footprint(batch.key));
}

// The executable whose guards hold, built if there is none.
Choice at_first_sight(const Batch& batch, const std::shared_ptr<Provider>& provider, size_t most_variants) {
  auto entry = variants_of(batch, *provider);
  if (RunPool::Loan run = entry->lend(batch)) return {std::move(run)};
  const int64_t count = modes().stage == Stage::AsItRecurs ? entry->built : 0;
  auto built = std::make_shared<Variant>(build_executable(batch, provider, {.built = count}));
  // Another thread may have built the same meanwhile. That wastes less than waiting for it could.
  if (RunPool::Loan run = entry->lend(batch)) return {std::move(run), true};
  entry->add(built, most_variants, /*is_preferred=*/true);
  cache_of(*provider).set_cost(batch.key, entry->footprint(batch.key));
  return {built->runs->lend(batch), true};
}

Choice add_variant(Variants& entry, const Batch& batch, const std::shared_ptr<Provider>& provider,
                   Sizes sizes) {
  entry.is_building = true;
  auto built = c10::make_scope_exit([&] { entry.is_building = false; });
  auto added =
      std::make_shared<Variant>(build_executable(batch, provider, {.sizes = sizes, .built = entry.built}));
  // The blocks that its ops took one by one would otherwise lie beside its temporaries.
  if (!provider->memory().is_host()) provider->memory().empty_cache();
  // Sizes vary after all. One graph for them all can have the weights as constants, which only one may.
  if (const Plan& plan = added->plan();
      !plan.has_fixed_sizes && !plan.needs_fixed_sizes && plan.gains_by_fixed_sizes)
    std::erase_if(entry.variants, [](const auto& other) { return other->plan().has_fixed_sizes; });
  entry.add(added, kMostVariantsOfSequence, /*is_preferred=*/false);
  cache_of(*provider).set_cost(batch.key, entry.footprint(batch.key));
  added->freezer.steady_weights(batch);
  return {added->runs->lend(batch), true};
}

// Counts a sequence that has no executable, and builds one if it has recurred. Meanwhile other threads run it
// op by op.
Choice on_miss(Variants& entry, const Batch& batch, const std::shared_ptr<Provider>& provider,
               bool must_pay) {
  size_t count = entry.variants.size();
  if (entry.cannot_fuse || entry.is_building || count >= kMostVariantsOfSequence) return {};
  // Each further variant must be asked for more often, so ever-new guards do not mean ever-new sessions.
  entry.regret.add_run(batch);
  if (entry.regret.runs < int64_t{2} << count / 2 || (must_pay && !pay_for_graph(batch, entry.regret)))
    return {};
  entry.regret = {};
  return add_variant(entry, batch, provider, Sizes::Symbolic);
}

}  // namespace

Choice already_built(const Batch& batch, Provider& provider) {
  auto entry = cache_of(provider).find(batch.key);
  return {entry ? entry->lend(batch) : nullptr};
}

Choice choose_for_op(const Batch& batch, const std::shared_ptr<Provider>& provider) {
  return at_first_sight(batch, provider, kMostVariantsOfOp);
}

Choice choose_for_sequence(const Batch& batch, const std::shared_ptr<Provider>& provider, bool must_pay) {
  auto entry = variants_of(batch, *provider);
  std::shared_ptr<Variant> variant;
  RunPool::Loan run = entry->lend(batch, &variant);
  try {
    if (Stage stage = modes().stage; stage != Stage::AsItRecurs) {
      if (stage == Stage::Alone) return {};
      if (stage == Stage::Frozen) return with_all_constant(batch, provider);
      if (!variant) return at_first_sight(batch, provider, kMostVariantsOfSequence);
    } else if (!variant) {
      return on_miss(*entry, batch, provider, must_pay);
    } else if (variant->plan().gains_by_fixed_sizes && !variant->plan().has_fixed_sizes &&
               !entry->is_building && entry->steady_sizes.are_due(batch)) {
      return add_variant(*entry, batch, provider, Sizes::Fixed);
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
