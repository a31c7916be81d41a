// ORT's built-in CUDA provider. Left to itself, it gives each session an arena and a stream of its own.
#pragma once

#include "runtime/memory.h"
#include "runtime/plugins.h"

namespace torch_ort {

inline constexpr char kCudaProvider[] = "CUDAExecutionProvider";

// The memory of the GPU that `options` name, with the arena and the stream that all its sessions will share.
Memory& cuda_memory(const Options& options);

// `memory` is what `cuda_memory` gave for these options.
void append_cuda(Ort::SessionOptions& session, const Options& options, const Memory& memory);

}  // namespace torch_ort
