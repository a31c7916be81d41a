// Calls and batches as the classes of torch_ort/lower/records.py. These need the GIL.
#pragma once

#include "execute/batch.h"
#include "python/bindings.h"

namespace torch_ort {

py::object description_of(const Signature& signature, const TensorTypes& meta_types);
py::object recording_of(const Batch& batch);

}  // namespace torch_ort
