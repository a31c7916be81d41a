// Runs the records that a queue has gathered, as graphs or one by one.
#pragma once

#include <functional>

#include "execute/run.h"

namespace torch_ort {

// Told of each executable just before it runs: which flush this is, what caused it, and what runs.
using Observer = std::function<void(int64_t flush, const char* reason, const Batch&, const Choice&)>;
// With `keeps_flushes_whole`, a flush that recurs becomes one graph however long it is.
void set_observer(Observer observer, bool keeps_flushes_whole);

// Whether flushes on `provider` are cut into pieces now. Others gain by whole models, whose weights they
// compile in. Needs the Lock.
bool runs_in_pieces(const Provider& provider);

}  // namespace torch_ort
