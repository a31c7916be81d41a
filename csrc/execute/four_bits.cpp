#include "execute/four_bits.h"

#include <bit>
#include <span>

namespace torch_ort {
namespace {

constexpr size_t kHalfBlock = FourBits::kBlock / 2;

// Calls `work(byte, low, high)` with the places of each byte of a block, and of the two codes in it.
template <class Work>
void for_each_byte(const Work& work) {
#pragma GCC unroll 16
  for (size_t byte = 0; byte < kHalfBlock; ++byte)
    work(byte, byte % 4 * 8 + byte / 4, byte % 4 * 8 + byte / 4 + 4);
}

bool fit_four_bits(std::span<const uint8_t> codes) {
  uint8_t bits = 0;
  for (uint8_t code : codes) bits |= code + 8;
  return bits < 16;
}

}  // namespace

std::shared_ptr<FourBits> FourBits::of(Buffer& buffer, Block& replaced) {
  if (buffer.other_form) return std::dynamic_pointer_cast<FourBits>(buffer.other_form);
  const bool may_change_form = buffer.block && buffer.block.memory().is_host() && !buffer.exposed &&
                               buffer.queue_count() <= 1 && buffer.nbytes % kBlock == 0;
  // Each further try must wait four times as long, so a storage that is read both ways stays as it is.
  const uint64_t reads = ++buffer.reads_as_codes;
  if (!may_change_form || !std::has_single_bit(reads) || std::countr_zero(reads) % 2 == 0) return nullptr;
  auto* codes = reinterpret_cast<const uint8_t*>(buffer.block.data());
  if (!fit_four_bits({codes, buffer.nbytes})) return nullptr;
  auto form = std::make_shared<FourBits>();
  form->count_ = buffer.nbytes;
  form->block_ = Memory::host().allocate(buffer.nbytes / 2);
  auto* __restrict bytes = reinterpret_cast<uint8_t*>(form->block_.data());
  for (const uint8_t* end = codes + buffer.nbytes; codes < end; codes += kBlock, bytes += kHalfBlock)
    for_each_byte(
        [&](size_t byte, size_t low, size_t high) { bytes[byte] = (codes[low] & 15) | codes[high] << 4; });
  replaced = std::move(buffer.block);
  buffer.hold(form);
  return form;
}

Block FourBits::unfold(bool) {
  Block dense = Memory::host().allocate(count_);
  auto* __restrict bytes = reinterpret_cast<const int8_t*>(block_.data());
  auto* __restrict codes = reinterpret_cast<int8_t*>(dense.data());
  for (const int8_t* end = codes + count_; codes < end; codes += kBlock, bytes += kHalfBlock) {
    for_each_byte([&](size_t byte, size_t low, size_t high) {
      codes[low] = static_cast<int8_t>(bytes[byte] << 4) >> 4, codes[high] = bytes[byte] >> 4;
    });
  }
  return dense;
}

}  // namespace torch_ort
