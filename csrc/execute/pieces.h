// Cuts a long sequence of ops where its own contents say, so that what repeats in it gives equal pieces: the
// layers of a model, the turns of a loop, the parameters of an optimizer.
#pragma once

#include "execute/batch.h"

namespace torch_ort {

// Between these lies a whole layer of most models. Running a piece costs about as much as recording five ops.
inline constexpr size_t kShortestPiece = 20, kLongestPiece = 96;
// How many ops on each side of a place tell what kind of place it is.
inline constexpr size_t kNeighbours = 6;
// The first piece of so many records is the same whatever follows.
inline constexpr size_t kRecordsToCut = kLongestPiece + kNeighbours;

size_t length_of_first_piece(std::span<const Record> records);

// Whether a product begins at `place`, with the ops that its kernel does on the way.
bool begins_product(std::span<const Record> records, size_t place);

// The batches that run `records`, in order. It may first reorder records that do not depend on each other.
// One that stands for a tape is a batch of its own.
std::vector<Batch> cut_into_pieces(std::span<Record> records);

}  // namespace torch_ort
