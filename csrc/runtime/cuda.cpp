#include "runtime/cuda.h"

#include <dlfcn.h>

#include <charconv>
#include <mutex>
#include <unordered_map>

#include "runtime/smallest_model.h"

namespace torch_ort {
namespace {

size_t number_in(const Options& options, const std::string& name) {
  size_t number = 0;
  if (auto found = options.find(name); found != options.end()) {
    const char* end = found->second.data() + found->second.size();
    const auto [stop, error] = std::from_chars(found->second.data(), end, number);
    TORCH_CHECK_VALUE(error == std::errc{} && stop == end, name, " must be a whole number, not '",
                      found->second, "'.");
  }
  return number;
}

// Registered as a plugin, its library gives ORT the means to copy to and from a GPU outside a session.
void* cuda_library() {
  static void* library = [] {
    const std::string path = provider_library("cuda");
    Ort::Env& env = environment();
    std::lock_guard guard(plugin_mutex());
    env.RegisterExecutionProviderLibrary("torch_ort.cuda", path);
    // If ORT has discovered the GPU, it now shares allocators that call the driver for every tensor.
    for (const Ort::ConstEpDevice& device : env.GetEpDevices()) {
      if (device.EpName() != std::string_view(kCudaProvider)) continue;
      env.ReleaseSharedAllocator(device, OrtDeviceMemoryType_DEFAULT);
      env.ReleaseSharedAllocator(device, OrtDeviceMemoryType_HOST_ACCESSIBLE);
    }
    return dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD);
  }();
  return library;
}

// Calls the CUDA runtime that the provider is linked to.
template <class... Arguments>
void call_cuda(const char* name, Arguments... arguments) {
  auto* function = reinterpret_cast<int (*)(Arguments...)>(dlsym(cuda_library(), name));
  TORCH_CHECK(function, "The CUDA runtime of ONNX Runtime's provider has no ", name, ".");
  const int error = function(arguments...);
  auto* describe = reinterpret_cast<const char* (*)(int)>(dlsym(cuda_library(), "cudaGetErrorString"));
  TORCH_CHECK(error == 0, name, " failed: ", describe(error), ".");
}

void append_with_stream(Ort::SessionOptions& session, const Options& options, void* stream) {
  Ort::CUDAProviderOptions cuda;
  cuda.Update({options.begin(), options.end()});
  cuda.UpdateWithValue("user_compute_stream", stream);
  session.AppendExecutionProvider_CUDA_V2(*cuda);
}

class CudaMemory final : public Memory {
 public:
  // `limit` is 0 for none.
  CudaMemory(int id, size_t limit) : id_(id), info_("Cuda", OrtArenaAllocator, id, OrtMemTypeDefault) {
    constexpr unsigned kNonBlocking = 1;
    constexpr int kGrowAsAsked = 1;
    size_t free = 0;
    call_cuda("cudaSetDevice", id);
    call_cuda("cudaMemGetInfo", &free, &capacity_);
    if (limit) capacity_ = std::min(capacity_, limit);
    call_cuda("cudaStreamCreateWithFlags", &handle_, kNonBlocking);
    stream = std::make_unique<Stream>(nullptr, [this] { call_cuda("cudaStreamSynchronize", handle_); });

    const Options device{{"device_id", std::to_string(id)}};
    const Ort::ArenaCfg arena(limit, kGrowAsAsked, -1, -1);
    environment().CreateAndRegisterAllocatorV2(kCudaProvider, info_, {device.begin(), device.end()}, arena);
    // Only a session gives out the arena, and only a run shrinks it.
    Ort::SessionOptions options;
    options.DisablePerSessionThreads().DisableMemPattern().DisableCpuMemArena();
    options.AddConfigEntry("session.use_env_allocators", "1");
    append_with_stream(options, device, handle_);
    session_ = Ort::Session(environment(), kSmallestModel.data(), kSmallestModel.size(), options);
    arena_ = Ort::Allocator(session_, info_);
  }

  void* handle() const { return handle_; }
  const OrtMemoryInfo* info() const override { return arena_.GetInfo(); }
  size_t capacity() const override { return capacity_; }
  size_t reserved() override { return std::stoull(arena_.GetStats().GetValue("TotalAllocated")); }

  void empty_cache() override {
    wait();
    Ort::RunOptions shrink;
    shrink.AddConfigEntry("memory.enable_memory_arena_shrinkage", c10::str("gpu:", id_).c_str());
    float number = 0;
    const int64_t size = 1;
    const char *input_name = "x", *output_name = "y";
    const Ort::Value input = Ort::Value::CreateTensor(host().info(), &number, 1, &size, 1);
    session_.Run(shrink, &input_name, &input, 1, &output_name, 1);
  }

 private:
  void* acquire(size_t size) override {
    for (bool is_last_try : {false, true}) {
      try {
        if (is_last_try) empty_cache();
        return arena_.Alloc(std::max<size_t>(size, 1));
      } catch (const std::exception& error) {
        if (!is_out_of_memory(error)) throw;
      }
    }
    return nullptr;
  }

  void release(void* data, size_t) override { arena_.Free(data); }

  int id_;
  size_t capacity_ = 0;
  void* handle_ = nullptr;
  Ort::MemoryInfo info_;
  Ort::Session session_{nullptr};
  Ort::Allocator arena_{nullptr};
};

}  // namespace

Memory& cuda_memory(const Options& options) {
  TORCH_CHECK_VALUE(
      !number_in(options, "enable_cuda_graph"),
      "enable_cuda_graph cannot be used: a CUDA graph would replay on the addresses of its first "
      "run, and each run of torch_ort has others.");
  TORCH_CHECK_VALUE(
      !options.contains("user_compute_stream"),
      "user_compute_stream cannot be set: all sessions on a GPU share one stream of torch_ort's.");
  static auto* memories = new std::map<size_t, CudaMemory>;
  const size_t id = number_in(options, "device_id");
  return memories->try_emplace(id, id, number_in(options, "gpu_mem_limit")).first->second;
}

void append_cuda(Ort::SessionOptions& session, const Options& options, const Memory& memory) {
  append_with_stream(session, options, static_cast<const CudaMemory&>(memory).handle());
}

}  // namespace torch_ort
