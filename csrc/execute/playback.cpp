#include "execute/playback.h"

#include <c10/util/ScopeExit.h>

#include "device/generator.h"
#include "execute/flush.h"
#include "execute/pieces.h"
#include "execute/repeats.h"
#include "record/submit.h"

namespace torch_ort {
namespace {

using SlotKind = Tape::Slot::Kind;

at::Tensor tensor_over(c10::Storage storage, const Tape::Output& output) {
  auto tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage),
                                                         c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                                         c10::scalarTypeToTypeMeta(output.dtype));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(at::IntArrayRef(output.sizes), output.strides,
                                                      output.offset);
  return tensor;
}

at::Tensor derived_from(const at::Tensor& relative, const Tape::Output& output) {
  if (output.relation == Tape::Output::Relation::Same) return relative;
  if (output.relation == Tape::Output::Relation::View)
    return relative.as_strided(output.sizes, output.strides, output.offset);
  at::Tensor alias = tensor_over(relative.storage(), output);
  if (!alias.is_inference() && !relative.is_inference())
    alias.unsafeGetTensorImpl()->set_version_counter(relative.unsafeGetTensorImpl()->version_counter());
  return alias;
}

}  // namespace

Playback::Playback(Tape tape) : Tape(std::move(tape)) {
  Outline outline{.role = Role::Product};
  size_t product_bytes = 0;
  for (const Record& record : records) {
    outline.can_fail |= record.outline->can_fail;
    random_ops_ += record.outline->is_random;
    if (record.outline->role != Role::Prelude) product_bytes += record.written_bytes;
  }
  suits_one_graph_ =
      records.size() > kLongestPiece && records.size() < kMostRecords && product_bytes < most_written_bytes();
  for (bool are_outputs : {false, true}) {
    operand_count_ = kept_.size();
    for (size_t i = 0; i < slots.size(); ++i) {
      const Slot& slot = slots[i];
      if (slot.kind == SlotKind::Temporary) slot.buffer->alive = false;
      if (slot.kind == SlotKind::Temporary || (slot.kind == SlotKind::Output) != are_outputs) continue;
      if (are_outputs && !slot.is_written && !std::ranges::count(record_slots[slot.last_record], i)) continue;
      if (slot.is_written) kept_bytes_ += slot.buffer->nbytes;
      if (slot.is_written && !are_outputs) outline.written.push_back(kept_.size());
      kept_.push_back(i);
    }
  }
  outline_ = std::make_shared<Outline>(std::move(outline));
}

std::vector<at::Tensor> Playback::make_outputs(std::span<const at::Tensor> inputs,
                                               std::vector<BufferPtr>& buffers) const {
  std::vector<at::Tensor> made;
  made.reserve(outputs.size());
  for (const Output& output : outputs) {
    if (const size_t i = output.relative; output.relation != Output::Relation::None) {
      made.push_back(derived_from(i < inputs.size() ? inputs[i] : made[i - inputs.size()], output));
    } else {
      made.push_back(tensor_over(make_storage(device, slots[output.slot].buffer->nbytes), output));
      buffers[output.slot] = pointer_to(buffer_of(made.back().storage()));
    }
  }
  return made;
}

void Playback::add_temporaries(std::vector<BufferPtr>& buffers, bool alive) const {
  for (size_t i = 0; i < slots.size(); ++i) {
    if (slots[i].kind != SlotKind::Temporary) continue;
    buffers[i] = c10::make_intrusive<Buffer>(device, slots[i].buffer->nbytes);
    buffers[i]->alive = alive;
  }
}

std::vector<at::Tensor> Playback::play(std::span<const at::Tensor> inputs) {
  Recorder::spoil();
  const bool is_one_graph = find_graph();
  std::vector<BufferPtr> buffers(slots.size());
  for (int i : std::span(kept_).first(operand_count_)) {
    const Slot& slot = slots[i];
    buffers[i] =
        slot.kind == SlotKind::Input ? pointer_to(buffer_of(inputs[slot.input].storage())) : slot.buffer;
  }
  for (int i : changed_inputs) inputs[i].unsafeGetTensorImpl()->bump_version();
  std::vector<at::Tensor> made = make_outputs(inputs, buffers);
  for (const auto& [count, times] : calls) *count += times;
  is_one_graph ? queue_as_one(buffers) : queue_each(buffers);
  return made;
}

bool Playback::find_graph() {
  const std::shared_ptr<Provider> provider = provider_of(device);
  if (!suits_one_graph_ || !runs_in_pieces(*provider)) return false;
  if (has_graph_on_ == provider.get()) return true;
  try {
    if (!choose_for_sequence(Batch::sharing_numbers(records), provider, /*must_pay=*/false).run) return false;
  } catch (const Interrupted& interrupted) {
    std::rethrow_exception(interrupted.cause);
  }
  has_graph_on_ = provider.get();
  return true;
}

void Playback::queue_as_one(std::span<const BufferPtr> buffers) {
  Record call{.signature = records.back().signature,
              .outline = outline_,
              .operand_count = operand_count_,
              .written_bytes = kept_bytes_,
              .tape = shared_from_this()};
  for (size_t i = 0; i < random_ops_; ++i) call.numbers.push_back(draw_key(default_generator(device)));
  std::vector<Need> needs;
  needs.reserve(kept_.size());
  call.buffers.reserve(kept_.size());
  for (int i : kept_) {
    call.buffers.push_back(buffers[i]);
    needs.push_back({buffers[i].get(), slots[i].is_written ? Access::Write : Access::Read, slots[i].dtype});
  }
  enqueue(device, std::move(call), needs);
}

void Playback::queue_each(std::vector<BufferPtr>& buffers) const {
  add_temporaries(buffers, /*alive=*/true);
  for (size_t index = 0; index < records.size(); ++index) {
    Record record = record_on(index, buffers);
    if (record.outline->is_random) record.numbers[0] = draw_key(default_generator(device));
    c10::SmallVector<Need, 4> needs;
    for (int i : record_slots[index]) {
      Buffer* buffer = buffers[i].get();
      needs.push_back({buffer, record.writes(*buffer) ? Access::Write : Access::Read, slots[i].dtype});
    }
    enqueue(device, std::move(record), needs);
    for (int i : record_slots[index]) {
      if (slots[i].kind != SlotKind::Temporary || slots[i].last_record != index || !buffers[i]) continue;
      std::exchange(buffers[i], nullptr)->alive = false;
    }
  }
}

bool Playback::run_as_one(const Record& call, Provider& provider,
                          c10::function_ref<bool(const Batch&, const Choice&)> run) {
  auto& self = static_cast<Playback&>(*call.tape);
  std::unique_ptr<Batch> batch = std::move(self.spare_batch_);
  if (!batch) batch = std::make_unique<Batch>(Batch::sharing_numbers(self.records));
  auto give_back = c10::make_scope_exit([&] { self.spare_batch_ = std::move(batch); });
  for (size_t i = 0; i < self.kept_.size(); ++i) batch->slots[self.kept_[i]] = call.buffers[i].get();
  batch->set_random_keys(call.numbers);
  const Choice choice = already_built(*batch, provider);
  if (!choice.run) self.has_graph_on_ = nullptr;
  return choice.run && run(*batch, choice);
}

void Playback::spell_out(std::vector<Record>& records) {
  if (std::ranges::none_of(records, [](const Record& record) { return record.tape != nullptr; })) return;
  std::vector<Record> all;
  for (const Record& call : records) {
    if (!call.outline) continue;
    if (!call.tape) {
      all.push_back(call);
      continue;
    }
    const auto& self = static_cast<const Playback&>(*call.tape);
    std::vector<BufferPtr> buffers(self.slots.size());
    for (size_t i = 0; i < self.kept_.size(); ++i) buffers[self.kept_[i]] = call.buffers[i];
    self.add_temporaries(buffers, /*alive=*/false);
    const int64_t* key = call.numbers.data();
    for (size_t index = 0; index < self.records.size(); ++index) {
      Record& record = all.emplace_back(self.record_on(index, buffers));
      record.origin = call.origin, record.line = call.line;
      if (record.outline->is_random) record.numbers[0] = *key++;
    }
  }
  records = std::move(all);
}

}  // namespace torch_ort
