// The sessions on ORT's CPU provider that do the pretend device's work.
#pragma once

#include <map>
#include <mutex>
#include <string>

#include "../api.h"

namespace test_ep::pretend {

class Sessions {
 public:
  explicit Sessions(Api api);

  // The one session of a serialized model; null if the CPU provider has no kernel for it.
  OrtSession* find(const std::string& model);

 private:
  Api api_;
  Owned<OrtEnv> environment_;
  Owned<OrtSessionOptions> options_;
  std::mutex mutex_;
  std::map<std::string, Owned<OrtSession>> sessions_;
};

}  // namespace test_ep::pretend
