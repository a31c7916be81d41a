#include "dispatch/program.h"

#include <c10/util/ScopeExit.h>
#include <c10/util/strides.h>

#include <ranges>

#include "device/tensors.h"
#include "dispatch/copy.h"
#include "runtime/threads.h"
#include "runtime/types.h"

namespace torch_ort {
namespace {

Ort::Value tensor_at(const Memory& memory, char* data, size_t nbytes, at::IntArrayRef shape,
                     c10::ScalarType dtype) {
  return Ort::Value::CreateTensor(memory.info(), data, nbytes, shape.data(), shape.size(),
                                  element_type(dtype));
}

// The contents of `buffer` where a session can read them. `copy` holds them if the buffer may not move there.
const Block& readable(Buffer& buffer, Memory& wanted, const std::shared_ptr<Provider>& provider,
                      Block& copy) {
  const Block& block = buffer.contents();
  if (&block.memory() == &wanted) return block;
  // A session takes host memory on any provider, but another provider's memory would crash it.
  if (buffer.shared && block.memory().is_host()) return block;
  if (buffer.shared || &wanted != &provider->memory()) return copy = copy_to(wanted, block, buffer.nbytes);
  buffer.hold(copy_to(wanted, block, buffer.nbytes), provider);
  return buffer.block;
}

}  // namespace

Program::Program(Plan plan, const Batch& batch, const Provider& provider)
    : plan_(std::move(plan)), bindings_(plan_.ports.size()) {
  TORCH_INTERNAL_ASSERT(accepts(batch), "a program fails its own guards");
  // Optimizing a session takes several times the memory of its constants for a moment, and in most networks
  // the last has the largest. So that one comes first, while the others take none.
  for (Model& model : plan_.models | std::views::reverse)
    stages_.push_back(make_stage(model, batch, provider));
  std::ranges::reverse(stages_);
}

Program::Stage Program::make_stage(Model& model, const Batch& batch, const Provider& provider) {
  Session::Settings settings{.optimize = !model.constants.empty()};
  if (!model.constants.empty() && provider.is_cpu()) {
    std::vector<uint64_t> versions;
    for (int index : model.constants) {
      const Port& port = plan_.ports[index];
      if (port.shape.size() == 2) versions.push_back(batch.slots[port.slot]->version);
    }
    settings.packed = packed_.emplace_back(std::move(versions)).container();
  }
  for (int index : model.constants) {
    Binding& binding = bindings_[index];
    if (!std::exchange(binding.is_constant, true)) bind(index, batch, cpu_provider());
    settings.constant_names.push_back(plan_.ports[index].name);
    settings.constants.push_back(
        tensor_at(Memory::host(), binding.data, binding.nbytes, binding.shape, plan_.ports[index].dtype));
  }
  Session session(model.on_cpu ? *cpu_provider() : provider, std::exchange(model.onnx, {}),
                  std::move(settings));
  if (model.on_cpu) session.count_as_left_to_cpu();
  Stage stage{std::move(session), model.inputs, model.outputs};
  for (int index : stage.inputs) stage.input_names.push_back(plan_.ports[index].name.c_str());
  for (int index : stage.outputs) stage.output_names.push_back(plan_.ports[index].name.c_str());
  return stage;
}

void Program::bind(size_t index, const Batch& batch, const std::shared_ptr<Provider>& provider) {
  const Port& port = plan_.ports[index];
  const Formulas& registers = plan_.formulas;
  Binding& binding = bindings_[index];
  size_t itemsize = c10::elementSize(port.dtype);
  binding.shape.resize(port.shape.size());
  binding.nbytes = itemsize;
  for (size_t dim = 0; dim < port.shape.size(); ++dim) {
    int64_t size = registers[port.shape[dim]];
    if (std::exchange(binding.shape[dim], size) != size) binding.value = Ort::Value(nullptr);
    binding.nbytes *= size;
  }

  Memory& memory = port.on_host ? Memory::host() : provider->memory();
  const Block* block = &binding.block;
  size_t offset = 0;
  if (port.kind == Port::Kind::Read) {
    Buffer& buffer = *batch.slots[port.slot];
    offset = registers[port.offset] * itemsize;
    TORCH_INTERNAL_ASSERT(offset + binding.nbytes <= buffer.nbytes);
    block =
        &readable(buffer, memory, binding.is_constant ? provider_of(buffer.device) : provider, binding.block);
  } else if (port.kind == Port::Kind::Update && !batch.slots[port.slot]->shared) {
    block = &readable(*batch.slots[port.slot], memory, provider, binding.block);
  } else if (!binding.block) {
    binding.block = memory.allocate(binding.nbytes);
  }
  if (port.kind == Port::Kind::Numbers) {
    for (size_t i = 0; i < port.numbers.size(); ++i) {
      store_number(block->data() + i * itemsize, port.dtype, registers[port.numbers[i]], port.are_floats[i]);
    }
  }
  // Whatever the commit needs is allocated now, as it must not fail.
  if (port.kind == Port::Kind::Whole && binding.nbytes < batch.slots[port.slot]->nbytes)
    batch.slots[port.slot]->contents();
  if (port.kind == Port::Kind::Patch) {
    Buffer& buffer = *batch.slots[port.slot];
    TORCH_CHECK(!buffer.shared || buffer.block.memory().is_host(),
                "A tensor that was shared through DLPack in a ",
                "provider's memory cannot be partly overwritten on another provider.");
    readable(buffer, memory, provider, binding.block);
  }

  char* data = block->data() + offset;
  if (!binding.value || data != binding.data || &block->memory() != binding.memory) {
    binding.value = Ort::Value(nullptr);
    binding.data = data;
    binding.memory = &block->memory();
    binding.value = tensor_at(block->memory(), data, binding.nbytes, binding.shape, port.dtype);
  }
}

void Program::run_stage(Stage& stage, const Batch& batch) {
  values_.clear();
  size_t nbytes = 0;
  for (const auto* ports : {&stage.inputs, &stage.outputs}) {
    for (int index : *ports) {
      values_.push_back(bindings_[index].value);
      nbytes += bindings_[index].nbytes;
    }
  }
  try {
    stage.session.run(stage.input_names, values_.data(), stage.output_names,
                      values_.data() + stage.inputs.size(), nbytes);
  } catch (const std::exception&) {
    auto is_update = [&](int index) { return plan_.ports[index].kind == Port::Kind::Update; };
    if (std::ranges::none_of(stage.outputs, is_update)) throw;
    for (int index : stage.outputs | std::views::filter(is_update))
      batch.slots[plan_.ports[index].slot]->version = next_version();
    throw PartlyUpdated{std::current_exception()};
  }
  for (int index : stage.outputs) {
    if (plan_.ports[index].kind != Port::Kind::Checks) continue;
    auto* failed = reinterpret_cast<const int32_t*>(bindings_[index].data);
    for (int check = 0; check < bindings_[index].shape[0]; ++check) {
      if (failed[check] > 0) throw FailedCheck(check);
    }
  }
}

void Program::commit(size_t index, const Batch& batch, const std::shared_ptr<Provider>& provider) {
  const Port& port = plan_.ports[index];
  Binding& binding = bindings_[index];
  Buffer& buffer = *batch.slots[port.slot];
  buffer.mark_written(/*is_whole=*/port.kind != Port::Kind::Patch);
  if (port.kind == Port::Kind::Patch) {
    at::DimVector strides;
    for (int stride : port.numbers) strides.push_back(plan_.formulas[stride]);
    char* first = buffer.block.data() + plan_.formulas[port.offset] * c10::elementSize(port.dtype);
    copy_on_host(host_view(first, binding.shape, strides, port.dtype),
                 host_view(binding.data, binding.shape, c10::contiguous_strides(binding.shape), port.dtype));
    return;
  }
  if (!binding.block) return;  // It was updated in place.
  if (buffer.pinned || binding.nbytes < buffer.nbytes) {
    copy_bytes(buffer.contents(), binding.block, binding.nbytes);
  } else {
    buffer.hold(std::move(binding.block), provider);
  }
}

void Program::run(const Batch& batch, const std::shared_ptr<Provider>& provider) {
  const auto& ports = plan_.ports;
  auto free_blocks = c10::make_scope_exit([&] {
    for (size_t i = 0; i < ports.size(); ++i) {
      if (bindings_[i].block && ports[i].kind != Port::Kind::Numbers && !bindings_[i].is_constant)
        bindings_[i].block = {};
    }
  });
  size_t nbytes = 0;
  // Binding for the provider may move a buffer off the host, so ports that read it there come afterwards.
  for (bool on_host : {false, true}) {
    for (size_t i = 0; i < ports.size(); ++i) {
      if (ports[i].on_host != on_host) continue;
      if (!bindings_[i].is_constant) bind(i, batch, provider);
      nbytes += bindings_[i].nbytes;
    }
  }
  auto is_large = [&](const Stage& stage) { return stage.session.is_large(nbytes); };
  std::optional<AwakePool> pool;
  // Another provider may use OpenMP itself.
  if (batch.records.size() > 1 && provider->is_cpu() && std::ranges::any_of(stages_, is_large))
    pool.emplace(/*for_many_ops=*/true);
  for (Stage& stage : stages_) run_stage(stage, batch);
  pool.reset();
  for (size_t i = 0; i < ports.size(); ++i) {
    if (ports[i].kind == Port::Kind::Whole || ports[i].kind == Port::Kind::Update ||
        ports[i].kind == Port::Kind::Patch)
      commit(i, batch, provider);
  }
}

Buffer* Program::failed_input(const Batch& batch) const {
  for (const Port& port : plan_.ports) {
    if (port.kind == Port::Kind::Read && batch.slots[port.slot]->failure) return batch.slots[port.slot];
  }
  return nullptr;
}

std::pair<Counts, Counts> Program::nodes() const {
  std::pair<Counts, Counts> nodes;
  for (const Stage& stage : stages_) {
    for (const auto& [op, count] : stage.session.provider_nodes()) nodes.first[op] += count;
    for (const auto& [op, count] : stage.session.cpu_nodes()) nodes.second[op] += count;
  }
  return nodes;
}

}  // namespace torch_ort
