#include "sessions.h"

namespace test_ep::pretend {

Sessions::Sessions(Api api)
    : api_(api), environment_(nullptr, api.ort.ReleaseEnv), options_(nullptr, api.ort.ReleaseSessionOptions) {
  // A runtime has one environment, so this is a reference to the one that loaded the library.
  OrtEnv* environment = nullptr;
  api.check(api.ort.CreateEnv(ORT_LOGGING_LEVEL_FATAL, EP_NAME, &environment));
  environment_.reset(environment);

  OrtSessionOptions* options = nullptr;
  api.check(api.ort.CreateSessionOptions(&options));
  options_.reset(options);
  api.check(api.ort.SetIntraOpNumThreads(options, 1));  // Only the caller's.
  api.check(api.ort.SetSessionGraphOptimizationLevel(options, ORT_DISABLE_ALL));
  api.check(api.ort.SetSessionLogSeverityLevel(options, ORT_LOGGING_LEVEL_FATAL));
  api.check(api.ort.DisableCpuMemArena(options));
  api.check(api.ort.DisableMemPattern(options));
}

OrtSession* Sessions::find(const std::string& model) {
  const std::lock_guard lock(mutex_);
  if (const auto found = sessions_.find(model); found != sessions_.end()) return found->second.get();
  OrtSession* session = nullptr;
  // ORT reports a dtype that it cannot compute under several codes. The node is then declined, and whatever
  // is wrong with it reaches the user from the outer session.
  api_.ort.ReleaseStatus(api_.ort.CreateSessionFromArray(environment_.get(), model.data(), model.size(),
                                                         options_.get(), &session));
  sessions_.emplace(model, Owned<OrtSession>(session, api_.ort.ReleaseSession));
  return session;
}

}  // namespace test_ep::pretend
