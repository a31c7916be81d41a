// Provider libraries that the user has loaded.
#pragma once

#include <map>
#include <shared_mutex>
#include <string>
#include <vector>

#include "runtime/library.h"

namespace torch_ort {

using Options = std::map<std::string, std::string>;

// What a provider's name stands for.
struct Plugin {
  std::string path;
  Options defaults;
  std::vector<Ort::ConstEpDevice> devices;
};

// Loads a plugin provider, which must export `entry_symbol` if one is named. It is then known by `name` and
// by the names that it gives itself. Libraries are never unloaded: ORT would crash in their live sessions.
// One that `is_bridged` calls ORT's internals as it loads, and so is left for ORT to open.
void register_plugin(const std::string& name, const std::string& path, const Options& defaults,
                     const std::string& entry_symbol, bool is_bridged);

// ORT reads its lists of plugins, unguarded, while it creates a session. So that takes this shared.
std::shared_mutex& plugin_mutex();

// Null for a provider that is built into ORT. Throws, listing the others, if there is no such provider.
const Plugin* find_plugin(const std::string& name);

std::vector<std::string> available_providers();

}  // namespace torch_ort
