#include "runtime/library.h"

#include <c10/util/Exception.h>
#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <cstdlib>
#include <filesystem>
#include <set>
#include <string_view>

#include "runtime/log.h"
#include "runtime/memory.h"
#include "runtime/smallest_model.h"

namespace torch_ort {
namespace {

// A built-in provider with a library of its own calls the runtime through this function of a small bridge
// library. It finds the first in the process, which must not be that of another build of ORT.
constexpr const char* kBridgeFunction = "Provider_GetHost";

std::string library_path;
void* bridge = nullptr;
std::atomic<bool> forked{false}, is_loaded{false};

const OrtApiBase& api_base() {
  static const OrtApiBase* base = [] {
    setenv("ORT_DISABLE_TELEMETRY", "1", /*overwrite=*/0);
    void* library = dlopen(library_path.c_str(), RTLD_NOW | RTLD_LOCAL);
    TORCH_CHECK(library, "Cannot load ONNX Runtime: ", dlerror(),
                ". Install the onnxruntime package, or set TORCH_ORT_LIBRARY to a libonnxruntime.so.");
    auto get = reinterpret_cast<const OrtApiBase* (*)()>(dlsym(library, "OrtGetApiBase"));
    TORCH_CHECK(get, library_path, " is not ONNX Runtime: it does not export OrtGetApiBase.");
    const OrtApi* api = get()->GetApi(ORT_API_VERSION);
    TORCH_CHECK(api, library_path, " is ONNX Runtime ", get()->GetVersionString(), "; torch_ort needs 1.",
                ORT_API_VERSION, " or later.");
    Ort::InitApi(api);
    is_loaded = true;
    return get();
  }();
  return *base;
}

// The first session of a process undoes its thread's `torch.set_flush_denormal`. This one takes that turn.
void create_first_session(Ort::Env& env) {
  Ort::SessionOptions options;
  options.DisablePerSessionThreads().DisableCpuMemArena().SetGraphOptimizationLevel(ORT_DISABLE_ALL);
  std::fenv_t flags;
  std::fegetenv(&flags);
  Ort::Session session(env, kSmallestModel.data(), kSmallestModel.size(), options);
  std::fesetenv(&flags);
}

}  // namespace

void set_library_path(std::string path, bool is_foreign) {
  library_path = std::move(path);
  bridge = is_foreign ? dlopen(provider_library("shared").c_str(), RTLD_NOW | RTLD_GLOBAL) : nullptr;
}

const std::string& runtime_path() { return library_path; }

bool is_runtime_loaded() { return is_loaded; }

std::string provider_library(const std::string& name) {
  return std::filesystem::path(library_path).replace_filename("libonnxruntime_providers_" + name + ".so");
}

void check_can_load(const std::string& provider) {
  static auto* ours = new std::set<std::string>;
  std::string name = provider.substr(0, provider.rfind("ExecutionProvider"));
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  const std::string path = provider_library(name);
  if (ours->contains(path) || !std::filesystem::exists(path)) return;
  TORCH_CHECK(!bridge || dlsym(bridge, kBridgeFunction) == dlsym(RTLD_DEFAULT, kBridgeFunction),
              "Cannot create ", provider, " from ", library_path,
              ": another build of ONNX Runtime was loaded first, and would be given its calls. ",
              "Import torch_ort before onnxruntime, with TORCH_ORT_LIBRARY=", library_path, ".");
  TORCH_CHECK(!dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD), "Cannot create ", provider, ": ", path,
              " already serves Python's onnxruntime, and can serve only one runtime in a process.");
  ours->insert(path);
}

std::string runtime_version() { return api_base().GetVersionString(); }

Ort::Env& environment() {
  check_not_forked();
  // Never destroyed: tensors, and so sessions, may outlive every static.
  static Ort::Env* env = [] {
    api_base();
    Ort::ThreadingOptions threads;
    // The pool spins only while an AwakePool exists.
    threads.SetGlobalIntraOpNumThreads(thread_count()).SetGlobalInterOpNumThreads(1).SetGlobalSpinControl(1);
    const OrtLoggingLevel level = reported_level();
    Ort::Env* created = nullptr;
    on_all_processors([&] { created = new Ort::Env(threads, log_message, nullptr, level, "torch_ort"); });
    create_first_session(*created);
    created->RegisterAllocator(host_allocator_for_sessions());
    pthread_atfork(nullptr, nullptr, [] { forked = true; });
    return created;
  }();
  return *env;
}

bool is_bad_fork() { return forked.load(std::memory_order_relaxed); }

void check_not_forked() {
  TORCH_CHECK(
      !is_bad_fork(),
      "Cannot use the ort device in a forked subprocess: ONNX Runtime's threads do not survive a fork. "
      "Use the 'spawn' start method of multiprocessing.");
}

std::string plain_message(const std::exception& error) {
  if (auto* own = dynamic_cast<const c10::Error*>(&error)) return own->what_without_backtrace();
  std::string_view message = error.what();
  for (std::string_view end_of_prefix : {"was false. ", "[ONNXRuntimeError] : "}) {
    if (auto at = message.rfind(end_of_prefix); at != message.npos) {
      message.remove_prefix(at + end_of_prefix.size());
    }
  }
  return std::string(message.empty() ? error.what() : message);
}

}  // namespace torch_ort
