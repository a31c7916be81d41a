// Cuts a long sequence of ops where its own contents say, so that what repeats in it gives equal pieces: the
// layers of a model, the turns of a loop, the parameters of an optimizer.
#pragma once

#include "execute/batch.h"

namespace torch_ort {

// Between these lies a whole layer of most models. Running a piece costs about as much as recording five ops.
inline constexpr size_t kShortestPiece = 20, kLongestPiece = 96;

// The batches that run `records`, in order. It may first reorder records that do not depend on each other.
// One that stands for a tape is a batch of its own.
std::vector<Batch> cut_into_pieces(std::vector<Record>& records);

}  // namespace torch_ort
