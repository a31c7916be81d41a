#include "record/tape.h"

namespace torch_ort {
namespace {

thread_local Recorder* recorder = nullptr;

int64_t version_of(const at::Tensor& tensor) { return tensor.is_inference() ? 0 : tensor._version(); }

}  // namespace

Record Tape::record_on(size_t index, std::span<const BufferPtr> buffers) const {
  Record record = records[index];
  std::ranges::transform(record_slots[index], record.buffers.begin(),
                         [&](int slot) { return buffers[slot]; });
  return record;
}

Recorder::Recorder(std::vector<at::Tensor> inputs)
    : inputs_(std::move(inputs)), owner_(current_origin().thread) {
  for (size_t i = 0; i < inputs_.size(); ++i) {
    input_on_.try_emplace(pointer_to(buffer_of(inputs_[i].storage())), i);
    versions_.push_back(version_of(inputs_[i]));
  }
  if (recorder) recorder->is_spoiled_ = true;
  recorder = this;
}

void Recorder::stop() {
  if (recorder == this) recorder = nullptr;
}

Recorder* Recorder::active() {
  return recorder && recorder->owner_ == current_origin().thread ? recorder : nullptr;
}

void Recorder::spoil() {
  if (Recorder* own = active()) own->is_spoiled_ = true;
}

int Recorder::slot_of(Buffer& buffer, c10::ScalarType dtype) {
  using enum Tape::Slot::Kind;
  const auto [entry, is_new] = slots_.try_emplace(pointer_to(buffer), tape_.slots.size());
  if (is_new) {
    Tape::Slot slot{Temporary, c10::make_intrusive<Buffer>(buffer.device, buffer.nbytes), dtype};
    if (auto input = input_on_.find(entry->first); input != input_on_.end()) {
      slot.kind = Input, slot.input = input->second;
    } else if (buffer.birth < start_) {
      is_spoiled_ = true;
    } else if (buffer.has_value) {  // It was uploaded.
      slot.kind = Constant, slot.buffer = entry->first;
    }
    tape_.slots.push_back(std::move(slot));
    if (tape_.device < 0) tape_.device = buffer.device;
  }
  // A graph reads a storage as one dtype.
  is_spoiled_ |= tape_.slots[entry->second].dtype != dtype || buffer.device != tape_.device || buffer.shared;
  return entry->second;
}

void Recorder::see(const Record& record, c10::DeviceIndex device, std::span<const at::Tensor> tensors) {
  if (is_spoiled_) return;
  auto& slots = tape_.record_slots.emplace_back();
  for (size_t i = 0; i < tensors.size(); ++i) {
    slots.push_back(slot_of(*record.buffers[i], tensors[i].scalar_type()));
    Tape::Slot& slot = tape_.slots[slots.back()];
    slot.is_written |= record.writes(*record.buffers[i]);
    slot.last_record = tape_.records.size();
    is_spoiled_ |= slot.is_written && slot.kind == Tape::Slot::Kind::Constant;
  }
  is_spoiled_ |= device != tape_.device;
  Record& kept = tape_.records.emplace_back(record);
  std::ranges::transform(slots, kept.buffers.begin(), [&](int slot) { return tape_.slots[slot].buffer; });
}

void Recorder::see_upload(const Buffer& buffer) {
  is_spoiled_ |= buffer.birth < start_ || slots_.contains(pointer_to(const_cast<Buffer&>(buffer)));
}

Tape::Output Recorder::describe(const at::Tensor& tensor, std::span<const at::Tensor> before) {
  using enum Tape::Output::Relation;
  Tape::Output output{.dtype = tensor.scalar_type(),
                      .sizes = at::DimVector(tensor.sizes()),
                      .strides = at::DimVector(tensor.strides()),
                      .offset = tensor.storage_offset()};
  auto relative = std::ranges::find_if(before, [&](const at::Tensor& x) { return x.is_same(tensor); });
  if (relative != before.end()) {
    output.relation = Same;
  } else {
    relative = std::ranges::find_if(before, [&](const at::Tensor& x) { return x.is_alias_of(tensor); });
    if (relative == before.end()) {
      output.slot = slot_of(buffer_of(tensor.storage()), tensor.scalar_type());
      Tape::Slot::Kind& kind = tape_.slots[output.slot].kind;
      is_spoiled_ |= std::exchange(kind, Tape::Slot::Kind::Output) != Tape::Slot::Kind::Temporary;
      return output;
    }
    output.relation = tensor.is_view() && tensor.requires_grad() == relative->requires_grad() ? View : Alias;
    is_spoiled_ |= relative->scalar_type() != tensor.scalar_type();
  }
  output.relative = relative - before.begin();
  return output;
}

std::optional<Tape> Recorder::finish(std::span<const at::Tensor> outputs) {
  is_spoiled_ |= recorder != this;
  stop();
  for (size_t i = 0; i < inputs_.size(); ++i) {
    is_spoiled_ |= !input_on_.contains(pointer_to(buffer_of(inputs_[i].storage())));
    if (version_of(inputs_[i]) != versions_[i]) tape_.changed_inputs.push_back(i);
  }
  std::vector<at::Tensor> known = std::move(inputs_);
  for (const at::Tensor& output : outputs) {
    tape_.outputs.push_back(describe(output, known));
    known.push_back(output);
  }
  // Whoever has kept a temporary would miss it in another call.
  for (const auto& [buffer, slot] : slots_)
    is_spoiled_ |= buffer->alive && tape_.slots[slot].kind == Tape::Slot::Kind::Temporary;
  if (is_spoiled_ || tape_.records.empty()) return std::nullopt;
  return std::move(tape_);
}

}  // namespace torch_ort
