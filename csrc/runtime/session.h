// One ONNX model, ready to run on a provider.
#pragma once

#include <atomic>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/provider.h"
#include "runtime/stats.h"

namespace torch_ort {

class Watched;

class Session {
 public:
  struct Settings {
    // The only ones of ORT's optimizers that may run.
    std::vector<std::string> optimizers;
    // The domain under which the model names our kernels, if it has any.
    std::string kernel_domain;
    bool counted = true;
    bool deterministic = false;
    // The data of the model's external initializers, which must outlive the session.
    std::vector<std::string> constant_names;
    std::vector<Ort::Value> constants;
    // The provider's defaults that differ for it.
    Options options;
  };

  // Needs the Lock, which it lets go meanwhile if the provider allows.
  Session(const Provider& provider, std::string_view model, Settings settings);
  ~Session();

  // An output that is null is allocated by ORT, on the host. `nbytes` is about how much data goes in and out.
  // Threads may run one session at once. Outputs in a provider's memory may be left to its stream.
  void run(std::span<const char* const> input_names, const OrtValue* const* inputs,
           std::span<const char* const> output_names, OrtValue** outputs, size_t nbytes) const;

  // Whether a run is likely to be worth waking the pool for.
  bool is_large(size_t nbytes) const;
  // The same for a provider that has threads of its own on the host.
  bool is_long_on_own_threads(size_t nbytes) const { return has_own_threads_ && is_long(nbytes); }

  // An estimate of the host's memory that it takes, apart from constants; and that of all sessions.
  size_t footprint() const { return footprint_; }
  static size_t total_footprint() { return total_footprint_; }

  // The ONNX nodes that the provider took, and those that it left to ORT's CPU provider.
  const Counts& provider_nodes() const { return provider_nodes_; }
  const Counts& cpu_nodes() const { return cpu_nodes_; }
  // Whether the provider compiled several of its nodes into one.
  bool joins_nodes() const { return joins_nodes_; }

  // The first few warnings that were logged while it was created, one in each line. A provider may say only
  // there why it declines a node. Empty on the CPU provider.
  const std::string& warnings() const { return warnings_; }

  // Counts the nodes of a session on the CPU provider as left to it by another provider.
  void count_as_left_to_cpu();

 private:
  void create(const Provider& provider, std::string_view model, Ort::SessionOptions& options);
  bool is_long(size_t nbytes) const;
  void count_nodes(const Provider& provider);
  void run_unwatched(std::span<const char* const> input_names, const OrtValue* const* inputs,
                     std::span<const char* const> output_names, OrtValue** outputs, size_t nbytes) const;

  static inline std::atomic<size_t> total_footprint_{0};
  int64_t node_count_ = 0;
  size_t footprint_ = 0;
  Memory& memory_;
  Stream* stream_;
  bool joins_nodes_ = false, has_own_threads_ = false;
  Settings settings_;
  Ort::CustomOpDomain kernels_{nullptr};
  Ort::Session session_{nullptr};
  Counts provider_nodes_, cpu_nodes_;
  std::string warnings_;
  std::shared_ptr<Watched> watched_;
  mutable std::atomic<bool> was_long_{false};
};

// Whether ORT's CPU provider has a kernel for each node of `model`.
bool cpu_has_kernels(std::string_view model);

}  // namespace torch_ort
