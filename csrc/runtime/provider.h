// Instances of execution providers, and the pool that reuses them.
#pragma once

#include <c10/core/ScalarType.h>

#include <memory>
#include <optional>
#include <string>

#include "runtime/memory.h"
#include "runtime/plugins.h"

namespace torch_ort {

inline constexpr char kCpuProvider[] = "CPUExecutionProvider";

class Session;

// A provider with its options.
class Provider {
 public:
  // Creates a first session, so that bad options fail here.
  Provider(std::string name, Options options, const Plugin* plugin);
  ~Provider();

  const std::string& name() const { return name_; }
  const Options& options() const { return options_; }
  bool is_cpu() const { return name_ == kCpuProvider; }
  Memory& memory() const { return *memory_; }

  // Makes a session prefer this provider, and leave the rest to ORT's CPU provider.
  void append_to(Ort::SessionOptions& options) const;

  // The dispatcher's programs for this instance, which end with it.
  std::shared_ptr<void> programs;
  // For each dtype tried so far, whether the provider computes on it exactly.
  std::map<c10::ScalarType, bool> trusted;

 private:
  std::string name_;
  Options options_;
  std::optional<Ort::ConstEpDevice> device_;
  Memory* memory_ = &Memory::host();
  std::unique_ptr<Session> first_session_;
};

// The pooled instance for a name and options, merged over the library's defaults.
std::shared_ptr<Provider> acquire_provider(const std::string& name, const Options& options);

// ORT's CPU provider, apart from the pool.
const std::shared_ptr<Provider>& cpu_provider();

// Instances that are bound or hold tensors live on, but are not handed out again.
void clear_provider_pool();

}  // namespace torch_ort
