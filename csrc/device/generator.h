// Random number generators: a seed and a count of the ops that have drawn from it.
#pragma once

#include <ATen/core/Generator.h>

namespace torch_ort {

const at::Generator& default_generator(c10::DeviceIndex device);
at::Generator new_generator(c10::DeviceIndex device);

// The 64 bits from which one op derives its random numbers. Drawn at the call, so deferral cannot change
// them.
uint64_t draw_key(const at::Generator& generator);

}  // namespace torch_ort
