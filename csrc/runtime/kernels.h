// The custom ops that sessions on ORT's CPU provider may be given.
#pragma once

#include <string>

#include "runtime/library.h"

namespace torch_ort {

// Call it while the extension loads.
void add_kernel(const OrtCustomOp* kernel);

// All of them, under the domain `name`. It lives as long as the process.
OrtCustomOpDomain* kernels_in_domain(const std::string& name);

}  // namespace torch_ort
