#include "runtime/optimizers.h"

#include <c10/util/Exception.h>
#include <c10/util/StringUtil.h>

#include <algorithm>
#include <mutex>

#include "runtime/log.h"
#include "runtime/smallest_model.h"

namespace torch_ort {
namespace {

using Names = std::vector<std::string>;

// Widening a weight makes it up to four times as large. A result beyond that is cheaper made than kept.
constexpr size_t kMostGrowth = 4, kAlwaysFoldedBytes = 4 << 20;

// Sessions that are created at once may log to the same counts.
std::mutex log_mutex;

// Null until someone asks, as only tests need sessions to log.
Counts* counted_changes = nullptr;

// Reads lines such as "GraphTransformer ConstantFolding modified: 1 with status: OK".
void count_change(void* changes, OrtLoggingLevel level, const char* category, const char* logger,
                  const char* location, const char* message) {
  if (changes == counted_changes) log_message(nullptr, level, category, logger, location, message);
  constexpr std::string_view kBefore = "GraphTransformer ", kAfter = " modified: ";
  std::string_view line = message;
  size_t end = line.starts_with(kBefore) ? line.find(kAfter) : line.npos;
  if (end == line.npos) return;
  std::string name(line.substr(kBefore.size(), end - kBefore.size()));
  std::lock_guard guard(log_mutex);
  (*static_cast<Counts*>(changes))[name] += line.substr(end + kAfter.size()).starts_with('1');
}

void configure(Ort::SessionOptions& options, GraphOptimizationLevel level,
               const std::vector<std::string>& disabled, Counts* changes) {
  options.SetGraphOptimizationLevel(level);
  options.AddConfigEntry("optimization.disable_specified_optimizers", c10::Join(";", disabled).c_str());
  if (!changes) return;
  options.SetLogSeverityLevel(std::min(ORT_LOGGING_LEVEL_INFO, reported_level()));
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

// How ORT is told to run some optimizers and no others.
struct Selection {
  GraphOptimizationLevel level = ORT_DISABLE_ALL;
  Names disabled;
};

// ORT takes only a list of what to leave out, so the names come from its log. If that fails, all are off.
Selection select(const Names& allowed) {
  Counts unavoidable = optimizers_at(ORT_DISABLE_ALL), all = optimizers_at(ORT_ENABLE_ALL);
  auto unwanted = [&](const Counts& names) {
    Names found;
    for (const auto& [name, _] : names) {
      if (!unavoidable.contains(name) && !std::ranges::count(allowed, name)) found.push_back(name);
    }
    return found;
  };
  Names disabled = unwanted(all);
  Counts basic = optimizers_at(ORT_ENABLE_BASIC, disabled);
  // Past the basic level a provider may bring rewrites of its own, which this log does not show.
  auto needs_more = [&](const std::string& name) { return all.contains(name) && !basic.contains(name); };
  auto level = std::ranges::any_of(allowed, needs_more) ? ORT_ENABLE_ALL : ORT_ENABLE_BASIC;
  if (!disabled.empty() && unwanted(level == ORT_ENABLE_ALL ? optimizers_at(level, disabled) : basic).empty())
    return {level, disabled};
  TORCH_WARN("ort cannot choose among the optimizers of ONNX Runtime ", runtime_version(),
             ", so all are off.");
  return {};
}

}  // namespace

void allow_optimizers(Ort::SessionOptions& options, const Names& allowed, size_t nbytes) {
  static auto& selections = *new std::map<Names, Selection>;
  auto found = selections.find(allowed);
  if (found == selections.end()) found = selections.emplace(allowed, select(allowed)).first;
  const auto& [level, disabled] = found->second;
  if (level == ORT_DISABLE_ALL) return;
  configure(options, level, disabled, counted_changes);
  options.AddConfigEntry("optimization.constant_folding_max_output_size_in_bytes",
                         std::to_string(std::max(kMostGrowth * nbytes, kAlwaysFoldedBytes)).c_str());
}

Counts optimizer_changes() {
  std::lock_guard guard(log_mutex);
  if (!counted_changes) counted_changes = new Counts;
  return *counted_changes;
}

}  // namespace torch_ort
