// The custom ops that sessions on ORT's CPU provider may be given.
#pragma once

#include <string>

#include "runtime/library.h"

namespace torch_ort {

// Call it while the extension loads.
void add_kernel(const OrtCustomOp* kernel);

// Those that `model` may name, under `domain`. Each that a session is given costs it memory and time.
Ort::CustomOpDomain kernels_for(std::string_view model, const std::string& domain);

}  // namespace torch_ort
