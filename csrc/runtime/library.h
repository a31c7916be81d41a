// The ONNX Runtime library and its one environment.
#pragma once

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>
#undef ORT_API_MANUAL_INIT

#include <string>

#include "runtime/limits.h"

namespace torch_ort {

// ORT's own provider, to which the others leave the nodes that they do not take.
inline constexpr char kCpuProvider[] = "CPUExecutionProvider";

// Names the library to load on first need. `is_foreign` if Python's `onnxruntime` is another build.
void set_library_path(std::string path, bool is_foreign);
const std::string& runtime_path();
bool is_runtime_loaded();

// The path that the library of a built-in provider, such as "cuda", has if there is one.
std::string provider_library(const std::string& name);

// Throws if loading this built-in provider would crash.
void check_can_load(const std::string& provider);

// Loads the library without starting it, and returns its version.
std::string runtime_version();

// Starts the runtime on first need, with one thread pool.
Ort::Env& environment();

// Whether this process is a fork of one that had started the runtime, and so has lost its threads.
bool is_bad_fork();
void check_not_forked();

// ORT's message, less the source location and C++ signature that it starts with.
std::string plain_message(const std::exception& error);

}  // namespace torch_ort
