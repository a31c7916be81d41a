#include "runtime/stream.h"

namespace torch_ort {

std::unique_ptr<Stream> Stream::of(Ort::ConstEpDevice device) {
  OrtSyncStream* handle = nullptr;  // Never released, like the memory that it serves.
  if (!Ort::Status(Ort::GetApi().CreateSyncStreamForEpDevice(device, nullptr, &handle)).IsOK() || !handle)
    return nullptr;
  // ORT has no call that waits for a stream, so the plugin's own are used.
  auto* plugin = const_cast<OrtSyncStreamImpl*>(Ort::GetEpApi().SyncStream_GetImpl(handle));
  return std::make_unique<Stream>(handle, [plugin] {
    OrtSyncNotificationImpl* done = nullptr;
    Ort::ThrowOnError(plugin->Flush(plugin));
    Ort::ThrowOnError(plugin->CreateNotification(plugin, &done));
    const std::unique_ptr<OrtSyncNotificationImpl, decltype(done->Release)> owner(done, done->Release);
    Ort::ThrowOnError(done->Activate(done));
    Ort::ThrowOnError(done->WaitOnHost(done));
  });
}

Stream::Stream(OrtSyncStream* handle, std::function<void()> finish_work)
    : finish_work_(std::move(finish_work)) {
  run_options_.AddConfigEntry("disable_synchronize_execution_providers", "1");
  if (handle) Ort::GetApi().RunOptionsSetSyncStream(run_options_, handle);
}

void Stream::run(c10::function_ref<void(const OrtRunOptions*)> start, bool waits) {
  try {
    start(run_options_);
  } catch (...) {
    finish_work_();
    throw;
  }
  is_busy_ = true;
  if (waits) wait();
}

void Stream::wait() {
  if (is_busy_.exchange(false)) finish_work_();
}

}  // namespace torch_ort
