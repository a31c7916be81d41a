#include "runtime/session.h"

#include <malloc.h>

#include <chrono>
#include <optional>

#include "runtime/kernels.h"
#include "runtime/lock.h"
#include "runtime/log.h"
#include "runtime/node_timer.h"
#include "runtime/optimizers.h"
#include "runtime/threads.h"
#include "runtime/watch.h"

namespace torch_ort {
namespace {

// A run that moves this much, or whose session last took this long, is worth waking the pool for.
constexpr size_t kLargeRunBytes = 256 << 10;
constexpr auto kLongRun = std::chrono::microseconds(150);
// Not counted towards that, as no thread can help with it.
constexpr auto kOverheadOfNode = std::chrono::microseconds(4);
// As measured on the CPU provider.
constexpr size_t kBytesOfSession = 56 << 10, kBytesOfNode = 9 << 10;
// Trimming walks the whole heap, which takes longer than creating a small session.
constexpr size_t kWorthTrimming = 1 << 20;

// Each constant is given as a file in memory, the one way that ORT reads it where it lies.
void add_constants(Ort::SessionOptions& options, Session::Settings& settings) {
  std::vector<char*> data;
  std::vector<size_t> sizes;
  for (size_t i = 0; i < settings.constants.size(); ++i) {
    Ort::Value& constant = settings.constants[i];
    data.push_back(constant.GetTensorMutableData<char>());
    sizes.push_back(constant.GetTensorSizeInBytes());
  }
  options.AddConfigEntry("session.use_external_initializer_file_buffers_directly", "1");
  options.AddExternalInitializersFromFilesInMemory(settings.constant_names, data, sizes);
}

void optimize(Ort::SessionOptions& options, std::string_view model, const Session::Settings& settings) {
  size_t largest = model.size();
  for (const Ort::Value& constant : settings.constants)
    largest = std::max(largest, constant.GetTensorSizeInBytes());
  allow_optimizers(options, settings.optimizers, largest);
}

// ORT's optimizers make passing copies of constants, some in the arena and some on the C library's heap.
void release_free_pages(const std::vector<Ort::Value>& constants) {
  size_t nbytes = 0;
  for (const Ort::Value& constant : constants) nbytes += constant.GetTensorSizeInBytes();
  if (nbytes < kWorthTrimming) return;
  Memory::host().empty_cache();
  malloc_trim(0);
}

bool is_for_host(const OrtValue* output) {
  return !output ||
         Ort::ConstValue(output).GetTensorMemoryInfo().GetDeviceType() == OrtMemoryInfoDeviceType_CPU;
}

}  // namespace

Session::Session(const Provider& provider, std::string_view model, Settings settings)
    : memory_(provider.memory()), stream_(provider.stream()), settings_(std::move(settings)) {
  environment();
  Ort::SessionOptions options;
  // A memory pattern is kept for every shape ever seen, and offsets pointers that may be handles.
  options.DisablePerSessionThreads().DisableMemPattern().DisableCpuMemArena();
  options.SetGraphOptimizationLevel(ORT_DISABLE_ALL);
  if (!settings_.optimizers.empty()) optimize(options, model, settings_);
  options.SetDeterministicCompute(settings_.deterministic);
  if (provider.shares_allocators) options.AddConfigEntry("session.use_env_allocators", "1");
  options.AddConfigEntry("session.record_ep_graph_assignment_info", "1");
  if (!settings_.kernel_domain.empty()) options.Add(kernels_ = kernels_for(model, settings_.kernel_domain));
  provider.append_to(options, settings_.options);
  if (!settings_.constants.empty()) add_constants(options, settings_);
  // Its weights are not counted as data.
  was_long_ = !settings_.optimizers.empty() || !settings_.constants.empty();
  auto build = [&] {
    create(provider, model, options);
    count_nodes(provider);
  };
  watched_ = Watched::start(provider, model, settings_);
  watched_ ? watched_->create(*this, build) : build();
  for (const Counts* counts : {&provider_nodes_, &cpu_nodes_}) {
    for (const auto& [op, count] : *counts) node_count_ += count;
  }
  footprint_ = kBytesOfSession + node_count_ * kBytesOfNode;
  total_footprint_ += footprint_;
  // ORT crashes if it is given a stream for a session that needs none.
  if (provider_nodes_.empty()) stream_ = nullptr;
  has_own_threads_ = !provider.is_cpu() && memory_.is_host() && !provider_nodes_.empty();
}

Session::~Session() {
  total_footprint_ -= footprint_;
  try {
    if (stream_) stream_->wait();
  } catch (const std::exception&) {  // A device that has failed says so at its next use.
  }
}

void Session::create(const Provider& provider, std::string_view model, Ort::SessionOptions& options) {
  memory_.wait();  // Its constants may be copied to memory that a run has just freed.
  std::optional<Unlocked> unlocked;
  if (provider.is_thread_safe) unlocked.emplace();
  WithoutGil without_gil;
  std::shared_lock plugins_stay(plugin_mutex());
  std::optional<CollectedWarnings> collected;
  if (!provider.is_cpu()) collected.emplace(warnings_);
  release_free_pages(settings_.constants);
  session_ = Ort::Session(environment(), model.data(), model.size(), options);
  release_free_pages(settings_.constants);
}

void Session::count_nodes(const Provider& provider) {
  stats().sessions_created += settings_.counted;
  for (const auto& part : session_.GetEpGraphAssignmentInfo()) {
    bool left = !provider.is_cpu() && part.GetEpName() == kCpuProvider;
    joins_nodes_ |= !left && part.GetNodes().size() > 1;
    for (const auto& node : part.GetNodes()) {
      ++(left ? cpu_nodes_ : provider_nodes_)[node.GetOperatorType()];
      (left ? stats().cpu_nodes : stats().provider_nodes)[node.GetOperatorType()] += settings_.counted;
    }
  }
}

void Session::count_as_left_to_cpu() {
  for (const auto& [op, count] : provider_nodes_) {
    stats().provider_nodes[op] -= count;
    stats().cpu_nodes[op] += count;
  }
  std::swap(provider_nodes_, cpu_nodes_);
}

// The pool would only spin against a provider that computes on the host's processors.
bool Session::is_large(size_t nbytes) const {
  return !has_own_threads_ && (!stream_ || !cpu_nodes_.empty()) && is_long(nbytes);
}

bool Session::is_long(size_t nbytes) const { return nbytes > kLargeRunBytes || was_long_; }

void Session::run(std::span<const char* const> input_names, const OrtValue* const* inputs,
                  std::span<const char* const> output_names, OrtValue** outputs, size_t nbytes) const {
  auto work = [&] { run_unwatched(input_names, inputs, output_names, outputs, nbytes); };
  watched_ ? watched_->run(input_names, inputs, output_names, outputs, work) : work();
}

void Session::run_unwatched(std::span<const char* const> input_names, const OrtValue* const* inputs,
                            std::span<const char* const> output_names, OrtValue** outputs,
                            size_t nbytes) const {
  static const OrtRunOptions* options =
      Ort::RunOptions().release();  // Given none, ORT makes them for each run.
  stats().runs += settings_.counted;
  std::optional<AwakePool> pool;
  if (is_large(nbytes)) pool.emplace();
  auto run_with = [&](const OrtRunOptions* given) {
    Ort::ThrowOnError(Ort::GetApi().Run(session_, given, input_names.data(), inputs, input_names.size(),
                                        output_names.data(), output_names.size(), outputs));
  };
  NodeTimer* timer = NodeTimer::active();
  if (timer || !stream_) memory_.wait();
  if (timer) return timer->time(run_with);
  auto start = std::chrono::steady_clock::now();
  if (stream_) {
    // What the CPU provider's nodes hand over may be overwritten by the next run.
    const bool host_has_part =
        !cpu_nodes_.empty() || std::any_of(outputs, outputs + output_names.size(), is_for_host);
    stream_->run(run_with, /*waits=*/host_has_part);
  } else {
    run_with(options);
  }
  const auto work = std::chrono::steady_clock::now() - start - node_count_ * kOverheadOfNode;
  was_long_.store(work > kLongRun, std::memory_order_relaxed);
}

bool cpu_has_kernels(std::string_view model) {
  try {
    Session(*cpu_provider(), model, {.counted = false});
    return true;
  } catch (const Ort::Exception& error) {
    bool wrong_type = std::string_view(error.what()).find("Type Error") != std::string_view::npos;
    if (error.GetOrtErrorCode() == ORT_NOT_IMPLEMENTED || wrong_type) return false;
    throw;
  }
}

}  // namespace torch_ort
