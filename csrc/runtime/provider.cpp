#include "runtime/provider.h"

#include <c10/util/Exception.h>

#include <cstdlib>
#include <unordered_map>

#include "runtime/session.h"
#include "runtime/smallest_model.h"

namespace torch_ort {
namespace {

// Unless told so, OpenVINO's plugin computes float32 in 16 bits on hardware that can.
constexpr const char* kOpenVinoInFloat32 =
    R"({"CPU": {"INFERENCE_PRECISION_HINT": "f32"}, "GPU": {"INFERENCE_PRECISION_HINT": "f32"}})";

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

Provider::Provider(std::string name, Options options, const Plugin* plugin)
    : name_(std::move(name)), options_(std::move(options)) {
  environment();
  if (is_cpu()) return;
  if (!plugin) check_can_load(name_);
  try {
    if (plugin) device_ = choose_device(*plugin, options_);
    first_session_ = std::make_unique<Session>(*this, kSmallestModel, Session::Settings{.counted = false});
    if (device_) memory_ = &memory_of(*device_);
  } catch (const Ort::Exception& error) {
    TORCH_CHECK(false, "Cannot create ", name_, ": ", plain_message(error));
  }
}

Provider::~Provider() {
  if (is_bad_fork()) {  // Releasing a session may wait for threads that the child does not have.
    new auto(std::pair(std::move(programs), std::move(first_session_)));
    return;
  }
  programs.reset();
  if (!memory_->is_host()) memory_->empty_cache();
}

void Provider::append_to(Ort::SessionOptions& session) const {
  std::unordered_map<std::string, std::string> options(options_.begin(), options_.end());
  std::string_view kind = device_ ? device_->EpName() : name_.c_str();
  // Unless told so, CUDA's provider rounds the factors of float32 products to 11 bits.
  if (kind.starts_with("CUDA") || kind.starts_with("Cuda")) options.try_emplace("use_tf32", "0");
  if (device_) {
    if (kind.starts_with("OpenVINO")) options.try_emplace("load_config", kOpenVinoInFloat32);
    session.AppendExecutionProvider_V2(environment(), {*device_}, options);
  } else if (name_ == "CUDAExecutionProvider") {
    Ort::CUDAProviderOptions cuda;
    cuda.Update(options);
    session.AppendExecutionProvider_CUDA_V2(*cuda);
  } else if (name_ == "TensorrtExecutionProvider") {
    Ort::TensorRTProviderOptions tensorrt;
    tensorrt.Update(options);
    session.AppendExecutionProvider_TensorRT_V2(*tensorrt);
  } else if (!is_cpu()) {
    session.AppendExecutionProvider(name_, options);
  }
}

std::shared_ptr<Provider> acquire_provider(const std::string& name, const Options& given) {
  const Plugin* plugin = find_plugin(name);
  Options options = given;
  if (plugin) options.insert(plugin->defaults.begin(), plugin->defaults.end());
  auto key = std::pair(name, options);
  if (auto found = pool().find(key); found != pool().end()) return found->second;
  auto created = std::make_shared<Provider>(name, options, plugin);
  return pool()[key] = created;
}

const std::shared_ptr<Provider>& cpu_provider() {
  static auto* provider = new auto(std::make_shared<Provider>(kCpuProvider, Options{}, nullptr));
  return *provider;
}

void clear_provider_pool() { pool().clear(); }

}  // namespace torch_ort
