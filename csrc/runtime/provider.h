// Instances of execution providers, and the pool that reuses them.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "runtime/memory.h"
#include "runtime/plugins.h"

using PyObject = struct _object;

namespace torch_ort {

class Session;

// For a kind of provider, the options that it is given unless the user has set them.
using DefaultOptions = std::function<Options(const std::string& kind)>;

// A provider with its options.
class Provider {
 public:
  // Creates a first session, so that bad options fail here.
  Provider(std::string name, Options options, const Plugin* plugin, const DefaultOptions& defaults);
  ~Provider();

  const std::string& name() const { return name_; }
  // ORT's name for it. A plugin may have been registered under another.
  const std::string& kind() const { return kind_; }
  // Those that the user gave, with no defaults.
  const Options& options() const { return options_; }
  bool is_cpu() const { return name_ == kCpuProvider; }
  Memory& memory() const { return *memory_; }

  // Makes a session prefer this provider, and leave the rest to ORT's CPU provider. The options `own` to the
  // session come between the user's and the defaults.
  void append_to(Ort::SessionOptions& session, const Options& own = {}) const;

  // Has its later sessions leave their work running on the stream of its memory, if it can have one.
  void share_stream();
  // Null if its sessions finish their work before they return.
  Stream* stream() const { return shares_stream_ ? memory_->stream.get() : nullptr; }

  // Has `release` called, with the Lock, when this instance ends: its sessions must end first.
  void at_end(std::function<void()> release) { at_end_.push_back(std::move(release)); }

  // Whether one of its sessions may be created or run while another thread uses it. If not, that takes the
  // Lock.
  std::atomic<bool> is_thread_safe{false};
  // Whether its sessions take their temporaries from where tensors are, or each from a pool of its own.
  bool shares_allocators = true;
  // What the compiler knows of this instance. Needs the GIL.
  std::shared_ptr<PyObject> target;

 private:
  std::string name_, kind_;
  Options options_, defaults_;
  std::optional<Ort::ConstEpDevice> device_;
  Memory* memory_ = &Memory::host();
  bool shares_stream_ = false;
  std::unique_ptr<Session> first_session_;
  std::vector<std::function<void()>> at_end_;
};

// The pooled instance for a name and options, merged over the library's defaults.
std::shared_ptr<Provider> acquire_provider(const std::string& name, const Options& options,
                                           const DefaultOptions& defaults = {});

// ORT's CPU provider, apart from the pool.
const std::shared_ptr<Provider>& cpu_provider();

// Instances that are bound or hold tensors live on, but are not handed out again.
void clear_provider_pool();

}  // namespace torch_ort
