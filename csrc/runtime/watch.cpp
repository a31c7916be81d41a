#include "runtime/watch.h"

namespace torch_ort {
namespace {

// Never destroyed, as it may hold an object of Python's.
auto& session_watch = *new WatchSession;

SeenTensor see(const char* name, const OrtValue* given, Memory& device, bool with_contents) {
  SeenTensor seen{.name = name};
  if (!given) return seen;
  const Ort::ConstValue value(given);
  const auto info = value.GetTensorTypeAndShapeInfo();
  seen.type = info.GetElementType();
  seen.shape = info.GetShape();
  seen.on_host = value.GetTensorMemoryInfo().GetDeviceType() == OrtMemoryInfoDeviceType_CPU;
  seen.nbytes = value.GetTensorSizeInBytes();
  if (seen.nbytes == 0) return seen;
  seen.address = value.GetTensorRawData();
  if (!with_contents) return seen;
  const Block borrowed(seen.on_host ? Memory::host() : device, const_cast<void*>(seen.address), seen.nbytes,
                       /*owner=*/std::make_shared<char>());
  seen.contents = copy_to(Memory::host(), borrowed, seen.nbytes);
  return seen;
}

std::vector<SeenTensor> see_all(std::span<const char* const> names, const OrtValue* const* values,
                                Memory& device, bool with_contents) {
  std::vector<SeenTensor> seen;
  for (size_t i = 0; i < names.size(); ++i) seen.push_back(see(names[i], values[i], device, with_contents));
  return seen;
}

}  // namespace

void watch_sessions(WatchSession watch) { session_watch = std::move(watch); }

std::shared_ptr<Watched> Watched::start(const Provider& provider, std::string_view model,
                                        const Session::Settings& settings) {
  if (!session_watch) return nullptr;
  std::vector<SeenTensor> constants;
  for (size_t i = 0; i < settings.constants.size(); ++i)
    constants.push_back(
        see(settings.constant_names[i].c_str(), settings.constants[i], provider.memory(), true));
  auto watcher = WatchSession(session_watch)(provider, model, settings, constants);
  return watcher ? std::make_shared<Watched>(std::move(watcher), provider.memory()) : nullptr;
}

void Watched::report_failure(c10::function_ref<void()> work) const {
  try {
    work();
  } catch (const std::exception& error) {
    watcher_->failed(plain_message(error));
    throw;
  }
}

void Watched::create(const Session& session, c10::function_ref<void()> work) const {
  report_failure(work);
  watcher_->created(session);
}

void Watched::run(std::span<const char* const> input_names, const OrtValue* const* inputs,
                  std::span<const char* const> output_names, OrtValue** outputs,
                  c10::function_ref<void()> work) const {
  watcher_->running(see_all(input_names, inputs, memory_, true),
                    see_all(output_names, outputs, memory_, false));
  report_failure(work);
  watcher_->ran(see_all(output_names, outputs, memory_, true));
}

}  // namespace torch_ort
