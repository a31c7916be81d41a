// The current device, streams and events. A device has one queue, so all its streams run in the order of
// calls.
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <array>
#include <atomic>
#include <chrono>

#include "device/autograd_threads.h"
#include "device/devices.h"
#include "runtime/torch_versions.h"

namespace torch_ort {
namespace {

struct Event {
  c10::DeviceIndex device;
  std::chrono::steady_clock::time_point time;
};

thread_local std::array<c10::StreamId, kMaxDevices> current_streams{};

c10::Stream stream_of(c10::Device device, c10::StreamId id) {
  return c10::Stream(c10::Stream::UNSAFE, {kOrt, resolve(device.index())}, id);
}

struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kOrt; }

  c10::DeviceIndex deviceCount() const noexcept override { return devices_for_autograd(); }

  c10::Device getDevice() const override { return {kOrt, current_device()}; }

  void setDevice(c10::Device device) const override {
    check_index(resolve(device.index()));
    uncheckedSetDevice(device);
  }

  void uncheckedSetDevice(c10::Device device) const noexcept override {
    current_device() = resolve(device.index());
  }

  c10::Device exchangeDevice(c10::Device device) const override {
    c10::Device previous = getDevice();
    setDevice(device);
    return previous;
  }

  c10::Stream getStream(c10::Device device) const override {
    check_index(resolve(device.index()));
    return stream_of(device, current_streams[resolve(device.index())]);
  }

  c10::Stream getDefaultStream(c10::Device device) const override { return stream_of(device, 0); }

  c10::Stream getNewStream(c10::Device device, int) const override {
    static std::atomic<c10::StreamId> last{0};
    check_bound(resolve(device.index()));
    return stream_of(device, ++last);
  }

  c10::Stream getStreamFromGlobalPool(c10::Device device, bool) const override {
    return getNewStream(device, 0);
  }

  c10::Stream exchangeStream(c10::Stream stream) const override {
    c10::Stream previous = getStream(stream.device());
    current_streams[previous.device_index()] = stream.id();
    return previous;
  }

  void synchronizeDevice(c10::DeviceIndex device) const override {
    check_bound(resolve(device));
    flush(resolve(device), "synchronize");
  }

  void synchronizeStream(const c10::Stream& stream) const override {
    synchronizeDevice(stream.device_index());
  }

  // Nothing runs in the background, so whoever polls must be the one to run it.
  bool queryStream(const c10::Stream& stream) const override {
    synchronizeStream(stream);
    return true;
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex, c10::EventFlag flag) const override {
    if (is_timed(flag)) synchronizeStream(stream);
    if (!*event) *event = new Event;
    *static_cast<Event*>(*event) = {stream.device_index(), std::chrono::steady_clock::now()};
  }

  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override {
    delete static_cast<Event*>(event);
  }
  void block(void*, const c10::Stream&) const override {}

  void synchronizeEvent(void* event) const override {
    if (event) synchronizeDevice(static_cast<Event*>(event)->device);
  }

  bool queryEvent(void* event) const override {
    synchronizeEvent(event);
    return true;
  }

  double elapsedTime(void* start, void* end, c10::DeviceIndex) const override {
    TORCH_CHECK(start && end, "Both events must be recorded before calculating elapsed time.");
    auto elapsed = static_cast<Event*>(end)->time - static_cast<Event*>(start)->time;
    return std::chrono::duration<double, std::milli>(elapsed).count();
  }

  c10::DeviceCapability getDeviceCapability(c10::Device) const override { return {}; }
};

C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

}  // namespace
}  // namespace torch_ort
