// The provider's options, as a user gives them to set_device.
#pragma once

#include <optional>
#include <string>

#include "api.h"
#include "ops.h"

namespace test_ep {

enum class Failure { kNone, kCreate, kRun };

struct Options {
  unsigned device_id = 0;
  std::string some_config;
  bool quiet = false;
  Failure fail = Failure::kNone;
  const Op* wrong_result = nullptr;
  const Op* wrong_on_nan = nullptr;
  const Op* wrong_when_fused = nullptr;
};

std::optional<std::string> find_option(Api api, const OrtSessionOptions* session, const std::string& name);
bool parse_flag(const std::string& text);
[[noreturn]] void refuse(const std::string& name, const std::string& value, const std::string& expected);

// Reads the options of one session; throws for a value that makes no sense.
Options read_options(Api api, const OrtSessionOptions* session);

}  // namespace test_ep
