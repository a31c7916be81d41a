// Takes the plain factory's place, and makes plain providers for the sessions that ask for no trait.
#include "../factory.h"

#include <mutex>
#include <optional>

#include "provider.h"
#include "registry.h"

namespace test_ep::pretend {
namespace {

class AcceleratorFactory : public Factory {
 public:
  explicit AcceleratorFactory(Api api) : Factory(api), transfer_(api, allocator_.memory_info()) {
    CreateDataTransfer = [](OrtEpFactory* self, OrtDataTransferImpl** transfer) noexcept -> OrtStatus* {
      *transfer = &static_cast<AcceleratorFactory*>(self)->transfer_;
      return nullptr;
    };
    IsStreamAware = [](const OrtEpFactory*) noexcept { return true; };
    CreateSyncStreamForDevice = [](OrtEpFactory* self, const OrtMemoryDevice*,
                                   const OrtKeyValuePairs* options, OrtSyncStreamImpl** stream) noexcept {
      const Api api = static_cast<AcceleratorFactory*>(self)->api_;
      return api.guard([&] {
        const char* late = options ? api.ort.GetKeyValue(options, "stream") : nullptr;
        *stream = new_stream(api, late && parse_flag(late));
      });
    };
  }

 private:
  Provider* new_provider(Options options, const OrtSessionOptions* session) override {
    const Traits traits = read_traits(api_, session);
    if (traits == Traits{}) return Factory::new_provider(std::move(options), session);
    const std::lock_guard lock(mutex_);
    if (!registry_) registry_.emplace(api_, transfer_);
    if (!sessions_) sessions_.emplace(api_);
    return new Accelerator(api_, std::move(options), traits, registry_->get(), *sessions_);
  }

  Transfer transfer_;
  std::mutex mutex_;
  std::optional<Registry> registry_;
  std::optional<Sessions> sessions_;
};

}  // namespace
}  // namespace test_ep::pretend

test_ep::Factory* test_ep::new_factory(Api api) { return new pretend::AcceleratorFactory(api); }
