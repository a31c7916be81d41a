#include "runtime/optimizers.h"

#include <c10/util/Exception.h>
#include <c10/util/StringUtil.h>

#include <algorithm>

#include "runtime/smallest_model.h"

namespace torch_ort {
namespace {

// tests/test_optimizers.py has the evidence for each. The rule-based transformers are off as a whole, as
// ORT does not say which rules they hold.
constexpr std::string_view kAllowed[] = {
    // Runs a node once, with the kernel that would have run it each time.
    "ConstantFolding",
    // Applies Relu or Clip to each finished sum, and keeps NaN. compiler/fences.py hides other activations.
    "ConvActivationFusion",
    // The blocked layout only reorders sums, given finite filters (compiler/filters.py) and no convolution
    // that reads padded channels (compiler/fences.py).
    "NchwcTransformer",
};

// Widening a weight makes it up to four times as large. A result beyond that is cheaper made than kept.
constexpr size_t kMostGrowth = 4, kAlwaysFoldedBytes = 4 << 20;

// Reads lines such as "GraphTransformer ConstantFolding modified: 1 with status: OK".
void count_change(void* changes, OrtLoggingLevel, const char*, const char*, const char*,
                  const char* message) {
  constexpr std::string_view kBefore = "GraphTransformer ", kAfter = " modified: ";
  std::string_view line = message;
  size_t end = line.starts_with(kBefore) ? line.find(kAfter) : line.npos;
  if (end == line.npos) return;
  std::string name(line.substr(kBefore.size(), end - kBefore.size()));
  (*static_cast<Counts*>(changes))[name] += line.substr(end + kAfter.size()).starts_with('1');
}

// Null until someone asks, as only tests need sessions to log.
Counts* counted_changes = nullptr;

void configure(Ort::SessionOptions& options, GraphOptimizationLevel level,
               const std::vector<std::string>& disabled, Counts* changes) {
  options.SetGraphOptimizationLevel(level);
  options.AddConfigEntry("optimization.disable_specified_optimizers", c10::Join(";", disabled).c_str());
  if (!changes) return;
  options.SetLogSeverityLevel(ORT_LOGGING_LEVEL_INFO);
  Ort::ThrowOnError(Ort::GetApi().SetUserLoggingFunction(options, count_change, changes));
}

Counts optimizers_at(GraphOptimizationLevel level, const std::vector<std::string>& disabled = {}) {
  Ort::Env& env = environment();
  Counts names;
  Ort::SessionOptions options;
  options.DisablePerSessionThreads();
  configure(options, level, disabled, &names);
  Ort::Session(env, kSmallestModel.data(), kSmallestModel.size(), options);
  return names;
}

// ORT takes only a list of what to leave out, so the names come from its log. None, if that fails.
std::vector<std::string> find_unwanted() {
  Counts unavoidable = optimizers_at(ORT_DISABLE_ALL);
  auto unwanted = [&](const Counts& names) {
    std::vector<std::string> found;
    for (const auto& [name, _] : names) {
      if (!unavoidable.contains(name) && !std::ranges::count(kAllowed, name)) found.push_back(name);
    }
    return found;
  };
  std::vector<std::string> names = unwanted(optimizers_at(ORT_ENABLE_ALL));
  if (!names.empty() && unwanted(optimizers_at(ORT_ENABLE_ALL, names)).empty()) return names;
  TORCH_WARN("ort cannot choose among the optimizers of ONNX Runtime ", runtime_version(),
             ", so all are off, and convolutions will run more slowly.");
  return {};
}

}  // namespace

void allow_optimizers(Ort::SessionOptions& options, GraphOptimizationLevel level, size_t nbytes) {
  static const auto& unwanted = *new auto(find_unwanted());
  if (unwanted.empty()) return;
  configure(options, level, unwanted, counted_changes);
  options.AddConfigEntry("optimization.constant_folding_max_output_size_in_bytes",
                         std::to_string(std::max(kMostGrowth * nbytes, kAlwaysFoldedBytes)).c_str());
}

Counts& optimizer_changes() {
  if (!counted_changes) counted_changes = new Counts;
  return *counted_changes;
}

}  // namespace torch_ort
