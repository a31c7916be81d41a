// Copies to, from and within the device's memory.
#pragma once

#include "api.h"

namespace test_ep {

class DataTransfer : public OrtDataTransferImpl {
 public:
  DataTransfer(Api api, const OrtMemoryInfo* device_memory);

  void copy(const OrtValue* source, OrtValue* target) const;
  bool is_on_device(const OrtValue* tensor) const;

 protected:
  bool is_device(const OrtMemoryDevice* memory) const;
  bool is_host(const OrtMemoryDevice* memory) const;
  bool can_copy(const OrtMemoryDevice* from, const OrtMemoryDevice* to) const;

  Api api_;
  const OrtMemoryDevice* device_;
};

}  // namespace test_ep
