#include "execute/four_bits.h"

namespace torch_ort {
namespace {

constexpr size_t kHalfBlock = FourBits::kBlock / 2;

// Returns whether all codes fit.
bool pack_codes(const uint8_t* __restrict codes, uint8_t* __restrict bytes, size_t count) {
  uint8_t excess[kHalfBlock] = {};
  for (const uint8_t* end = codes + count; codes < end; codes += FourBits::kBlock, bytes += kHalfBlock) {
    for (size_t i = 0; i < kHalfBlock; ++i) {
      const uint8_t low = codes[i], high = codes[kHalfBlock + i];
      excess[i] |= (low + 8) | (high + 8);
      bytes[i] = (low & 15) | high << 4;
    }
  }
  return std::ranges::all_of(excess, [](uint8_t bits) { return bits < 16; });
}

}  // namespace

std::shared_ptr<FourBits> FourBits::of(Buffer& buffer, Block& replaced) {
  if (buffer.other_form) return std::dynamic_pointer_cast<FourBits>(buffer.other_form);
  const bool may_change_form = buffer.block && buffer.block.memory().is_host() && !buffer.exposed &&
                               buffer.queue_count() <= 1 && buffer.nbytes % kBlock == 0;
  // Each further try must wait four times as long, so a storage that is read both ways stays as it is.
  const uint64_t reads = ++buffer.reads_as_codes;
  if (!may_change_form || !std::has_single_bit(reads) || std::countr_zero(reads) % 2 == 0) return nullptr;
  auto form = std::make_shared<FourBits>();
  form->count_ = buffer.nbytes;
  form->block_ = Memory::host().allocate(buffer.nbytes / 2);
  if (!pack_codes(reinterpret_cast<uint8_t*>(buffer.block.data()),
                  reinterpret_cast<uint8_t*>(form->block_.data()), buffer.nbytes))
    return nullptr;
  replaced = std::move(buffer.block);
  buffer.hold(form);
  return form;
}

Block FourBits::unfold(bool) {
  Block dense = Memory::host().allocate(count_);
  auto* __restrict bytes = reinterpret_cast<const int8_t*>(block_.data());
  auto* __restrict codes = reinterpret_cast<int8_t*>(dense.data());
  for (const int8_t* end = codes + count_; codes < end; codes += kBlock, bytes += kHalfBlock) {
    for (size_t i = 0; i < kHalfBlock; ++i)
      codes[i] = static_cast<int8_t>(bytes[i] << 4) >> 4, codes[kHalfBlock + i] = bytes[i] >> 4;
  }
  return dense;
}

}  // namespace torch_ort
