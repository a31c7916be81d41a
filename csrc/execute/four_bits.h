// torchao keeps each weight of four bits in a byte. A storage that products keep reading is held in half as
// many, laid out as kernels/matrix.h says, until anything else needs it. All here needs the Lock.
#pragma once

#include "device/buffer.h"

namespace torch_ort {

class FourBits : public OtherForm {
 public:
  static constexpr size_t kBlock = 32;

  // Counts a read of `buffer` as codes. Returns this form if it has it, or now takes it; then `replaced` gets
  // its old memory, to which the same run may have been bound.
  static std::shared_ptr<FourBits> of(Buffer& buffer, Block& replaced);

  const Block& block() const { return block_; }
  Block unfold(bool) override;

 private:
  Block block_;
  size_t count_ = 0;
};

}  // namespace torch_ort
