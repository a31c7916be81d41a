// One registration of the library: it lists the device and owns what all its sessions share.
#pragma once

#include <span>

#include "allocator.h"
#include "api.h"
#include "data_transfer.h"
#include "kernel_registry.h"
#include "provider.h"

namespace test_ep {

class Factory : public OrtEpFactory {
 public:
  explicit Factory(Api api);
  virtual ~Factory() = default;

 protected:
  virtual Provider* new_provider(Options options, const OrtSessionOptions* session);
  size_t list_devices(std::span<const OrtHardwareDevice* const> hardware, std::span<OrtEpDevice*> devices);
  OrtEp* create_provider(const OrtSessionOptions* session);

  Api api_;
  Allocator allocator_;
  DataTransfer data_transfer_;
  KernelRegistry kernels_;
};

Factory* new_factory(Api api);

}  // namespace test_ep
