#include "runtime/provider.h"

#include <c10/util/Exception.h>

#include <cstdlib>
#include <unordered_map>

#include "runtime/cuda.h"
#include "runtime/lock.h"
#include "runtime/session.h"
#include "runtime/smallest_model.h"

namespace torch_ort {
namespace {

auto& pool() {
  static auto* instances = new std::map<std::pair<std::string, Options>, std::shared_ptr<Provider>>;
  return *instances;
}

// A provider with one device takes `device_id` as an option like any other.
Ort::ConstEpDevice choose_device(const Plugin& plugin, const Options& options) {
  auto id = options.find("device_id");
  if (id == options.end() || plugin.devices.size() == 1) return plugin.devices.front();
  char* end = nullptr;
  size_t index = std::strtoul(id->second.c_str(), &end, 10);
  TORCH_CHECK_VALUE(!*end && index < plugin.devices.size(), "device_id is ", id->second,
                    ", but the provider has ", plugin.devices.size(), " devices.");
  return plugin.devices[index];
}

Memory& memory_of(Ort::ConstEpDevice device) {
  const OrtMemoryInfo* info = Ort::GetApi().EpDevice_MemoryInfo(device, OrtDeviceMemoryType_DEFAULT);
  if (!info || Ort::ConstMemoryInfo(info).GetDeviceType() == OrtMemoryInfoDeviceType_CPU)
    return Memory::host();
  OrtAllocator* allocator = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSharedAllocator(environment(), info, &allocator));
  return allocator ? Memory::of(allocator) : Memory::host();
}

}  // namespace

Provider::Provider(std::string name, Options options, const Plugin* plugin, const DefaultOptions& defaults)
    : name_(std::move(name)), kind_(name_), options_(std::move(options)) {
  environment();
  if (is_cpu()) return;
  if (!plugin) check_can_load(name_);
  try {
    if (plugin) device_ = choose_device(*plugin, options_);
    if (device_) kind_ = device_->EpName();
    if (defaults) defaults_ = defaults(kind_);
    if (!plugin && name_ == kCudaProvider) memory_ = &cuda_memory(options_);
    first_session_ = std::make_unique<Session>(*this, kSmallestModel, Session::Settings{.counted = false});
    if (device_) memory_ = &memory_of(*device_);
  } catch (const Ort::Exception& error) {
    TORCH_CHECK(false, "Cannot create ", name_, ": ", plain_message(error));
  }
}

Provider::~Provider() {
  if (is_bad_fork()) {  // Releasing a session may wait for threads that the child does not have.
    new auto(std::move(first_session_));
    return;
  }
  Lock lock;
  for (const auto& release : at_end_) release();
  first_session_.reset();
  try {
    if (!memory_->is_host()) memory_->empty_cache();
  } catch (const std::exception&) {  // A device that has failed says so at its next use.
  }
}

void Provider::share_stream() {
  if (device_ && !memory_->is_host() && !memory_->stream) memory_->stream = Stream::of(*device_);
  shares_stream_ = true;
}

void Provider::append_to(Ort::SessionOptions& session, const Options& own) const {
  std::unordered_map<std::string, std::string> options(options_.begin(), options_.end());
  options.insert(own.begin(), own.end());
  options.insert(defaults_.begin(), defaults_.end());
  if (device_) {
    session.AppendExecutionProvider_V2(environment(), {*device_}, options);
  } else if (name_ == kCudaProvider) {
    append_cuda(session, {options.begin(), options.end()}, *memory_);
  } else if (name_ == "TensorrtExecutionProvider") {
    Ort::TensorRTProviderOptions tensorrt;
    tensorrt.Update(options);
    session.AppendExecutionProvider_TensorRT_V2(*tensorrt);
  } else if (!is_cpu()) {
    session.AppendExecutionProvider(name_, options);
  }
}

std::shared_ptr<Provider> acquire_provider(const std::string& name, const Options& given,
                                           const DefaultOptions& defaults) {
  const Plugin* plugin = find_plugin(name);
  Options options = given;
  if (plugin) options.insert(plugin->defaults.begin(), plugin->defaults.end());
  auto key = std::pair(name, options);
  if (auto found = pool().find(key); found != pool().end()) return found->second;
  auto created = std::make_shared<Provider>(name, options, plugin, defaults);
  return pool()[key] = created;
}

const std::shared_ptr<Provider>& cpu_provider() {
  static auto* provider = new auto(std::make_shared<Provider>(kCpuProvider, Options{}, nullptr, nullptr));
  return *provider;
}

void clear_provider_pool() { pool().clear(); }

}  // namespace torch_ort
