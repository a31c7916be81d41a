#include "execute/run.h"

#include <c10/util/ScopeExit.h>
#include <c10/util/accumulate.h>
#include <c10/util/strides.h>

#include "device/tensors.h"
#include "execute/four_bits.h"
#include "execute/growing.h"
#include "record/copy.h"

namespace torch_ort {
namespace {

// Whether new contents of `nbytes` cannot simply take the place of the old.
bool must_copy_into(const Buffer& buffer, size_t nbytes) { return buffer.exposed || nbytes < buffer.nbytes; }

}  // namespace

void Run::bind_codes(size_t index, const Batch& batch, const std::shared_ptr<Provider>& provider) {
  const Port& port = ports_[index];
  Binding& binding = bindings_[index];
  Buffer& buffer = *batch.slots[port.slot];
  const int64_t rows = registers_[port.shape[0]], length = registers_[port.shape[1]],
                first = registers_[port.offset];
  auto packed = first % FourBits::kBlock == 0 ? FourBits::of(buffer, binding.block) : nullptr;
  binding.reshape(std::array{rows, packed ? length / 2 : length}, port.dtype);
  if (!packed) return bind_read(binding, port, registers_, buffer, provider);
  binding.point_at(Memory::host(), packed->block().data() + first / 2);
  binding.form = std::move(packed);
}

void Run::bind_grown(size_t index, const Batch& batch) {
  const Port &port = ports_[index], &room = ports_[port.partner];
  Buffer &source = *batch.slots[room.slot], &destination = *batch.slots[port.slot];
  at::DimVector shape;
  for (int size : port.shape) shape.push_back(registers_[size]);
  const size_t itemsize = c10::elementSize(port.dtype), offset = registers_[room.offset] * itemsize;
  const Growth growth{.tables = static_cast<size_t>(c10::multiply_integers(shape.begin(), shape.end() - 2)),
                      .row_bytes = shape.back() * itemsize,
                      .old_rows = static_cast<size_t>(registers_[room.numbers[0]]),
                      .new_rows = static_cast<size_t>(registers_[room.numbers[1]])};
  TORCH_INTERNAL_ASSERT(offset + growth.tables * growth.old_rows * growth.row_bytes <= source.nbytes);
  const bool is_copied = must_copy_into(destination, growth.tables * growth.new_rows * growth.row_bytes);
  if (is_copied) destination.contents();
  auto tables = std::make_shared<Tables>(source, offset, growth, /*may_have_room=*/!is_copied);
  shape.end()[-2] = tables->rows_apart();
  for (Binding* binding : {&bindings_[index], &bindings_[port.partner]}) {
    binding->reshape(shape, port.dtype);
    binding->point_at(Memory::host(), tables->block().data());
  }
  bindings_[index].form = std::move(tables);
}

void Run::bind(size_t index, const Batch& batch, const std::shared_ptr<Provider>& provider) {
  const Port& port = ports_[index];
  Binding& binding = bindings_[index];
  if (port.kind == Port::Kind::Codes) return bind_codes(index, batch, provider);
  if (port.kind == Port::Kind::Grown) return bind_grown(index, batch);
  if (port.kind == Port::Kind::Room) return;
  take_shape(binding, port, registers_);
  if (port.kind == Port::Kind::Read)
    return bind_read(binding, port, registers_, *batch.slots[port.slot], provider);

  Memory& memory = port.on_host ? Memory::host() : provider->memory();
  const Block* block = &binding.block;
  if (port.kind == Port::Kind::Update && !batch.slots[port.slot]->shared) {
    block = &binding.contents_of(*batch.slots[port.slot], memory, provider);
  } else if (!binding.block) {
    binding.block = memory.allocate(binding.nbytes);
  }
  if (port.kind == Port::Kind::Numbers) {
    size_t itemsize = c10::elementSize(port.dtype);
    for (size_t i = 0; i < port.numbers.size(); ++i) {
      store_number(block->data() + i * itemsize, port.dtype, registers_[port.numbers[i]], port.are_floats[i]);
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
    binding.contents_of(buffer, memory, provider);
  }
  binding.point_at(block->memory(), block->data());
}

void Run::check(const Wiring& wiring) const {
  for (int index : wiring.outputs) {
    if (ports_[index].kind != Port::Kind::Checks) continue;
    auto* failed = reinterpret_cast<const int32_t*>(bindings_[index].data);
    for (int check = 0; check < bindings_[index].shape[0]; ++check) {
      if (failed[check] > 0) throw FailedCheck(check);
    }
  }
}

void Run::run_sessions() noexcept {
  try {
    for (const auto& [session, wiring] : executable_.steps()) {
      failed_ = &wiring;
      Executor::run(session, wiring, bindings_);
      failed_ = nullptr;
      check(wiring);
    }
  } catch (...) {
    error_ = std::current_exception();
  }
}

void Run::commit(size_t index, const Batch& batch, const std::shared_ptr<Provider>& provider) {
  const Port& port = ports_[index];
  Binding& binding = bindings_[index];
  Buffer& buffer = *batch.slots[port.slot];
  buffer.mark_written(/*is_whole=*/port.kind != Port::Kind::Patch);
  if (port.kind == Port::Kind::Patch) {
    at::DimVector strides;
    for (int stride : port.numbers) strides.push_back(registers_[stride]);
    char* first = buffer.block.data() + registers_[port.offset] * c10::elementSize(port.dtype);
    copy_on_host(host_view(first, binding.shape, strides, port.dtype),
                 host_view(binding.data, binding.shape, c10::contiguous_strides(binding.shape), port.dtype));
    return;
  }
  if (!binding.block && !binding.form) return;  // It was updated in place.
  if (must_copy_into(buffer, binding.nbytes)) {
    copy_bytes(buffer.contents(), binding.form ? static_cast<Tables&>(*binding.form).block() : binding.block,
               binding.nbytes);
  } else if (binding.form) {
    buffer.hold(std::move(binding.form));
  } else {
    buffer.hold(std::move(binding.block), provider);
  }
}

void Run::free_blocks() {
  for (size_t i = 0; i < ports_.size(); ++i) {
    if (bindings_[i].block && ports_[i].kind != Port::Kind::Numbers) bindings_[i].block = {};
    if (bindings_[i].form) bindings_[i].form = nullptr;
  }
}

void Run::bind(const Batch& batch, const std::shared_ptr<Provider>& provider) {
  auto free_if_refused = c10::make_scope_exit([&] { free_blocks(); });
  // Binding for the provider may move a buffer off the host, so ports that read it there come afterwards.
  for (bool on_host : {false, true}) {
    for (size_t i = 0; i < ports_.size(); ++i) {
      if (ports_[i].on_host == on_host && !executable_.is_constant(i)) bind(i, batch, provider);
    }
  }
  free_if_refused.release();
}

void Run::finish(const Batch& batch, const std::shared_ptr<Provider>& provider) {
  auto free_at_end = c10::make_scope_exit([&] { free_blocks(); });
  if (const std::exception_ptr error = std::exchange(error_, nullptr)) {
    auto is_update = [&](int index) { return ports_[index].kind == Port::Kind::Update; };
    if (!failed_ || std::ranges::none_of(failed_->outputs, is_update)) std::rethrow_exception(error);
    for (int index : failed_->outputs | std::views::filter(is_update))
      batch.slots[ports_[index].slot]->version = next_version();
    throw PartlyUpdated{error};
  }
  for (size_t i = 0; i < ports_.size(); ++i) {
    if (ports_[i].writes_storage()) commit(i, batch, provider);
  }
}

void Run::execute(const Batch& batch, const std::shared_ptr<Provider>& provider,
                  std::optional<AwakePool>* pool) {
  bind(batch, provider);
  auto any_session = [&](bool (Session::*is_so)(size_t) const) {
    size_t nbytes = executable_.constant_bytes();
    for (const Binding& binding : bindings_) nbytes += binding.nbytes;
    return std::ranges::any_of(executable_.steps(),
                               [&](const auto& step) { return (step.session.*is_so)(nbytes); });
  };
  if (pool && !*pool && provider->is_cpu() && any_session(&Session::is_large))
    pool->emplace(/*for_many_ops=*/true);
  {
    const Executor executor(*provider, /*is_large=*/false);
    std::optional<QuietOpenMp> openmp;
    if (!provider->is_cpu() && any_session(&Session::is_long_on_own_threads))
      openmp.emplace(/*may_hold=*/!executable_.plan().may_use_openmp);
    run_sessions();
  }
  finish(batch, provider);
}

RunPool::Loan RunPool::lend(const Batch& batch) {
  if (spare_.empty()) {
    spare_.reserve(++run_count_);  // Giving one back must not fail.
    spare_.push_back(std::make_unique<Run>(*executable_));
  }
  if (!spare_.back()->accepts(batch)) return nullptr;
  Loan loan(spare_.back().release(), GiveBack{shared_from_this()});
  spare_.pop_back();
  return loan;
}

}  // namespace torch_ort
