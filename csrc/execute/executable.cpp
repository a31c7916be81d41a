#include "execute/executable.h"

#include "execute/compiler.h"
#include "record/spans.h"

namespace torch_ort {
namespace {

void warn_if_little_is_taken(const Executable& built, const std::shared_ptr<Provider>& provider) {
  std::string log;
  for (const Executable::Step& step : built.steps()) log += step.session.warnings() + "\n";
  const std::string warning = review_nodes(provider, built.nodes(), built.plan().objection, log);
  if (!warning.empty()) TORCH_WARN(warning);
}

}  // namespace

void bind_read(Binding& binding, const Port& port, const Registers& registers, Buffer& buffer,
               const std::shared_ptr<Provider>& provider) {
  size_t offset = registers[port.offset] * c10::elementSize(port.dtype);
  TORCH_INTERNAL_ASSERT(offset + binding.nbytes <= buffer.nbytes);
  const Block& block =
      binding.contents_of(buffer, port.on_host ? Memory::host() : provider->memory(), provider);
  binding.point_at(block.memory(), block.data() + offset);
}

Executable::Executable(Plan plan, const Batch& batch, const Provider& provider)
    : plan_(std::move(plan)), is_constant_(plan_.ports.size()) {
  c10::SmallVector<int64_t, 0> registers;
  TORCH_INTERNAL_ASSERT(plan_.formulas.evaluate(batch.numbers(), registers), "a plan fails its own guards");
  // Optimizing a session takes several times the memory of its constants for a moment, and in most networks
  // the last has the largest. So that one comes first, while the others take none.
  for (Model& model : plan_.models | std::views::reverse) {
    try {
      add_first_step(model, batch, provider, registers);
    } catch (const Ort::Exception& error) {
      if (!plan_.may_leave_to_cpu || model.on_cpu || is_out_of_memory(error)) throw;
      plan_.objection = "it could not compile them: " + plain_message(error);
      model.on_cpu = true;
      add_first_step(model, batch, provider, registers);
    }
    std::string().swap(model.onnx);
  }
}

Ort::Value Executable::constant(int index, const Batch& batch, const Registers& registers) {
  const Port& port = plan_.ports[index];
  Binding& binding = constants_[index];
  if (is_constant_[index]) {
    binding.point_at(Memory::host(), binding.data);
  } else {
    Buffer& buffer = *batch.slots[port.slot];
    take_shape(binding, port, registers);
    bind_read(binding, port, registers, buffer, provider_of(buffer.device));
    is_constant_[index] = true;
    constant_bytes_ += binding.nbytes;
  }
  return std::exchange(binding.value, Ort::Value(nullptr));
}

void Executable::add_first_step(Model& model, const Batch& batch, const Provider& provider,
                                const Registers& registers) {
  Session::Settings settings{
      .optimizers = model.optimizers, .kernel_domain = model.kernel_domain, .options = model.options};
  for (int index : model.constants) {
    settings.constant_names.push_back(plan_.ports[index].name);
    settings.constants.push_back(constant(index, batch, registers));
  }
  auto& [session, wiring] =
      steps_.emplace_front(model.on_cpu ? *cpu_provider() : provider, model.onnx, std::move(settings));
  if (model.on_cpu) session.count_as_left_to_cpu();
  wiring = {model.inputs, model.outputs};
  for (int index : model.inputs) wiring.input_names.push_back(plan_.ports[index].name.c_str());
  for (int index : model.outputs) wiring.output_names.push_back(plan_.ports[index].name.c_str());
}

Buffer* Executable::failed_input(const Batch& batch) const {
  for (const Port& port : plan_.ports) {
    if (port.reads_storage() && batch.slots[port.slot]->failure) return batch.slots[port.slot];
  }
  return nullptr;
}

size_t Executable::footprint() const {
  size_t bytes = 0;
  for (const Step& step : steps_) bytes += step.session.footprint();
  return bytes;
}

std::pair<Counts, Counts> Executable::nodes() const {
  std::pair<Counts, Counts> nodes;
  for (const Step& step : steps_) {
    for (const auto& [op, count] : step.session.provider_nodes()) nodes.first[op] += count;
    for (const auto& [op, count] : step.session.cpu_nodes()) nodes.second[op] += count;
  }
  return nodes;
}

std::unique_ptr<const Executable> build_executable(const Batch& batch,
                                                   const std::shared_ptr<Provider>& provider,
                                                   const Request& request) {
  const Timed timed("build", request.frozen.empty() ? "" : "frozen", batch.records);
  Plan plan = compile_plan(batch, provider, request);
  const bool may_need_fixed_sizes = plan.may_need_fixed_sizes;
  std::unique_ptr<const Executable> built;
  try {
    built = std::make_unique<Executable>(std::move(plan), batch, *provider);
  } catch (const Ort::Exception&) {
    // A provider may claim a node, and then find that it needs its sizes.
    if (!may_need_fixed_sizes) throw;
    plan = compile_plan(batch, provider, {request.frozen, Sizes::Fixed, request.built});
    built = std::make_unique<Executable>(std::move(plan), batch, *provider);
  }
  if (!provider->is_cpu()) warn_if_little_is_taken(*built, provider);
  return built;
}

}  // namespace torch_ort
