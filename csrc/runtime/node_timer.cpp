#include "runtime/node_timer.h"

#include <c10/util/ApproximateClock.h>
#include <c10/util/ScopeExit.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace torch_ort {
namespace {

#if ORT_API_VERSION >= 25
using ProfilingApi = OrtApi;
#else
// Each release adds functions at the end of the table, and this is the first that 1.25 added.
struct ProfilingApi : OrtApi {
  OrtStatus* (*RunOptionsEnableProfiling)(OrtRunOptions* options, const char* file_prefix) noexcept;
};
#endif

// A line of ORT's profile, which has one event in each.
constexpr char kNodeEvent[] =
    R"( {"cat" : "Node" , "pid" : %*d , "tid" : %*d , "dur" : %ld , "ts" : %ld , "ph" : "X" , "name" : "%n)";

}  // namespace

bool NodeTimer::is_available() {
  static const bool available = std::stoi(runtime_version().substr(2)) >= 25;
  return available;
}

void NodeTimer::time(c10::function_ref<void(const OrtRunOptions*)> run) {
  namespace fs = std::filesystem;
  Ort::RunOptions options;
  std::error_code ignored;
  std::string folder = fs::temp_directory_path(ignored) / "torch_ort_profile_XXXXXX";
  if (!mkdtemp(folder.data())) return run(options);
  auto remove = c10::make_scope_exit([&] { fs::remove_all(folder, ignored); });
  const auto& api = static_cast<const ProfilingApi&>(Ort::GetApi());
  Ort::ThrowOnError(api.RunOptionsEnableProfiling(options, (folder + "/run").c_str()));
  const int64_t origin = c10::getTime() / 1000;
  run(options);
  const size_t earlier = times_.size();
  for (const fs::path& path : fs::directory_iterator(folder, ignored)) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) read_event(line, origin);
  }
  fs::remove_all(folder, ignored);  // Now, as it takes a good part of the time.
  if (times_.size() > earlier) times_.push_back({"(profiling)", times_.back().end, c10::getTime() / 1000});
}

void NodeTimer::read_event(const std::string& line, int64_t origin) {
  int64_t duration = 0, start = 0;
  int name = 0;
  if (std::sscanf(line.c_str(), kNodeEvent, &duration, &start, &name) != 2 || name == 0) return;
  const size_t end = std::min(line.find('#', name), line.find("_kernel_time\"", name));
  if (end != line.npos)
    times_.push_back({line.substr(name, end - name), origin + start, origin + start + duration});
}

}  // namespace torch_ort
