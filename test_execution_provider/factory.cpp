#include "factory.h"

#include <cstdio>

#include "options.h"
#include "provider.h"

namespace test_ep {
namespace {

Factory& as_factory(OrtEpFactory* self) { return *static_cast<Factory*>(self); }

}  // namespace

Factory::Factory(Api api)
    : OrtEpFactory{},
      api_(api),
      allocator_(api),
      data_transfer_(api, allocator_.memory_info()),
      kernels_(api, data_transfer_) {
  ort_version_supported = ORT_API_VERSION;
  GetName = [](const OrtEpFactory*) noexcept { return EP_NAME; };
  GetVendor = [](const OrtEpFactory*) noexcept { return "torch_ort"; };
  GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; };
  GetVersion = [](const OrtEpFactory*) noexcept { return "1.0.0"; };
  IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };

  GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* hardware, size_t num_hardware,
                           OrtEpDevice** devices, size_t max_devices, size_t* num_devices) noexcept {
    return as_factory(self).api_.guard([&] {
      *num_devices = as_factory(self).list_devices({hardware, num_hardware}, {devices, max_devices});
    });
  };

  CreateEp = [](OrtEpFactory* self, const OrtHardwareDevice* const*, const OrtKeyValuePairs* const*, size_t,
                const OrtSessionOptions* session, const OrtLogger*, OrtEp** provider) noexcept {
    return as_factory(self).api_.guard([&] { *provider = as_factory(self).create_provider(session); });
  };
  ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept { delete static_cast<Provider*>(provider); };

  // One allocator serves every session, so a tensor may outlive the session that made it.
  CreateAllocator = [](OrtEpFactory* self, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                       OrtAllocator** allocator) noexcept -> OrtStatus* {
    *allocator = &as_factory(self).allocator_;
    return nullptr;
  };
  ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};

  CreateDataTransfer = [](OrtEpFactory* self, OrtDataTransferImpl** transfer) noexcept -> OrtStatus* {
    *transfer = &as_factory(self).data_transfer_;
    return nullptr;
  };
}

// The pretend device rides on the CPU, which every machine has. A real provider picks its own hardware here.
size_t Factory::list_devices(std::span<const OrtHardwareDevice* const> hardware,
                             std::span<OrtEpDevice*> devices) {
  if (devices.empty()) return 0;
  for (const OrtHardwareDevice* candidate : hardware) {
    if (api_.ort.HardwareDevice_Type(candidate) != OrtHardwareDeviceType_CPU) continue;
    OrtEpDevice* created = nullptr;
    api_.check(
        api_.ep.CreateEpDevice(this, candidate, /*ep_metadata=*/nullptr, /*ep_options=*/nullptr, &created));
    Owned<OrtEpDevice> device(created, api_.ep.ReleaseEpDevice);
    api_.check(api_.ep.EpDevice_AddAllocatorInfo(device.get(), allocator_.memory_info()));
    devices[0] = device.release();
    return 1;
  }
  return 0;
}

OrtEp* Factory::create_provider(const OrtSessionOptions* session) {
  Options options = read_options(api_, session);
  if (options.fail == Failure::kCreate) {
    throw std::runtime_error(EP_NAME ": injected failure at creation (option fail=create).");
  }
  if (!options.quiet) {
    std::printf("My EP provider created, with device id: %u, some_option: %s\n", options.device_id,
                options.some_config.c_str());
    std::fflush(stdout);
  }
  return new_provider(std::move(options), session);
}

Provider* Factory::new_provider(Options options, const OrtSessionOptions*) {
  return new Provider(api_, std::move(options), kernels_.get());
}

// Weak, so that the folder `pretend` takes over where it is linked in, and can simply be deleted.
__attribute__((weak)) Factory* new_factory(Api api) { return new Factory(api); }

}  // namespace test_ep
