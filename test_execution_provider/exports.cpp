// The only symbols that the library exports.
#include "counters.h"
#include "factory.h"

#define TEST_EP_EXPORT extern "C" __attribute__((visibility("default")))

// ORT calls this once for each name under which the library is registered.
TEST_EP_EXPORT OrtStatus* CreateEpFactories(const char* /*registered_name*/, const OrtApiBase* base,
                                            const OrtLogger*, OrtEpFactory** factories, size_t max_factories,
                                            size_t* num_factories) noexcept {
  *num_factories = 0;
  const OrtApi* ort = base->GetApi(ORT_API_VERSION);
  if (ort == nullptr) {
    // Every runtime has version 1, which is enough to report the error.
    return base->GetApi(1)->CreateStatus(
        ORT_FAIL, EP_NAME " was built for a newer ONNX Runtime than the one that loaded it.");
  }
  const test_ep::Api api{*ort, *ort->GetEpApi()};
  return api.guard([&] {
    if (max_factories == 0) throw std::invalid_argument(EP_NAME " needs room for one factory.");
    factories[0] = test_ep::new_factory(api);
    *num_factories = 1;
  });
}

TEST_EP_EXPORT OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) noexcept {
  delete static_cast<test_ep::Factory*>(factory);
  return nullptr;
}

// A second name for CreateEpFactories, for callers that name an entry symbol.
TEST_EP_EXPORT OrtStatus* ProviderEntryPoint(const char* registered_name, const OrtApiBase* base,
                                             const OrtLogger* logger, OrtEpFactory** factories,
                                             size_t max_factories, size_t* num_factories) noexcept
    __attribute__((alias("CreateEpFactories")));

TEST_EP_EXPORT int64_t TestExecutionProviderCounter(const char* name) noexcept {
  return name ? test_ep::read_counter(name) : -1;
}
