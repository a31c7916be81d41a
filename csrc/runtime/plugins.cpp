#include "runtime/plugins.h"

#include <c10/util/Exception.h>
#include <c10/util/StringUtil.h>
#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <memory>
#include <mutex>

namespace torch_ort {
namespace {

std::map<std::string, Plugin>& plugins() {
  static auto* all = new std::map<std::string, Plugin>;
  return *all;
}

bool is_built_in(const std::string& name) {
  environment();
  return std::ranges::count(Ort::GetAvailableProviders(), name) > 0;
}

void check_exports(const std::string& path, const std::string& entry_symbol) {
  // Left open: unloading runs the library's destructors, which not every provider survives.
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  TORCH_CHECK(library, path, " cannot be loaded as a shared library: ", dlerror());
  TORCH_CHECK(entry_symbol.empty() || dlsym(library, entry_symbol.c_str()), path,
              " does not export the entry symbol ", entry_symbol, ".");
  for (const char* symbol : {"CreateEpFactories", "ReleaseEpFactory"}) {
    TORCH_CHECK(dlsym(library, symbol), path, " is not a plugin execution provider: it does not export ",
                symbol, ".");
  }
}

std::vector<Ort::ConstEpDevice> load(const std::string& name, const std::string& path) {
  for (const auto& [_, plugin] : plugins()) {
    if (plugin.path == path) return plugin.devices;
  }
  Ort::Env& env = environment();
  std::lock_guard guard(plugin_mutex());
  auto before = env.GetEpDevices();
  try {
    env.RegisterExecutionProviderLibrary(name.c_str(), path);
  } catch (const Ort::Exception& error) {
    TORCH_CHECK(false, "Cannot register ", path, " as ", name, ": ", plain_message(error));
  }
  auto devices = env.GetEpDevices();
  std::erase_if(devices, [&](const OrtEpDevice* device) {
    return std::ranges::any_of(before, [&](const OrtEpDevice* old) { return old == device; });
  });
  if (devices.empty()) env.UnregisterExecutionProviderLibrary(name.c_str());
  TORCH_CHECK(!devices.empty(), "The provider in ", path,
              " found no device that it supports on this machine.");
  return devices;
}

std::vector<Ort::ConstEpDevice> named(std::vector<Ort::ConstEpDevice> devices, const std::string& name) {
  std::erase_if(devices, [&](const auto& device) { return device.EpName() != name; });
  return devices;
}

}  // namespace

void register_plugin(const std::string& name, const std::string& given_path, const Options& defaults,
                     const std::string& entry_symbol, bool is_bridged) {
  std::string path = std::filesystem::canonical(given_path);
  TORCH_CHECK_VALUE(!name.empty(), "A provider library needs a name.");
  TORCH_CHECK_VALUE(!is_built_in(name), name, " is built into ONNX Runtime; register ", path,
                    " under another name.");
  auto known = plugins().find(name);
  TORCH_CHECK(known == plugins().end() || known->second.path == path, name, " is already registered from ",
              known->second.path, "; it cannot also name ", path, ".");
  if (!is_bridged) check_exports(path, entry_symbol);
  if (known != plugins().end()) return;

  auto devices = load(name, path);
  auto own = named(devices, name);
  plugins()[name] = {path, defaults, own.empty() ? named(devices, devices.front().EpName()) : own};
  for (const auto& device : devices) {
    if (!is_built_in(device.EpName())) {
      plugins().try_emplace(device.EpName(), Plugin{path, defaults, named(devices, device.EpName())});
    }
  }
}

std::shared_mutex& plugin_mutex() {
  static std::shared_mutex mutex;
  return mutex;
}

const Plugin* find_plugin(const std::string& name) {
  if (auto found = plugins().find(name); found != plugins().end()) return &found->second;
  TORCH_CHECK(is_built_in(name), "Unknown execution provider '", name,
              "'; available: ", c10::Join(", ", available_providers()),
              ". `python -m torch_ort info` lists the installed ones. Load another plugin with ",
              "torch_ort.register_provider_library(name, path).");
  return nullptr;
}

std::vector<std::string> available_providers() {
  environment();
  auto names = Ort::GetAvailableProviders();
  for (const auto& [name, _] : plugins()) names.push_back(name);
  return names;
}

}  // namespace torch_ort
