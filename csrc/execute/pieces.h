// Cuts a long sequence of ops where its own contents say, so that what repeats in it gives equal pieces: the
// layers of a model, the turns of a loop, the parameters of an optimizer.
#pragma once

#include "execute/batch.h"

namespace torch_ort {

// The batches that run `records`, in order. It may first reorder records that do not depend on each other.
std::vector<Batch> cut_into_pieces(std::vector<Record>& records);

}  // namespace torch_ort
