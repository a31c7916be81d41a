// Autograd starts a thread for each device at the first backward pass of a process, and never again.
#pragma once

#include <c10/core/Device.h>

namespace torch_ort {

// How many devices autograd is told of: none while the program has made no tensor on any, since the threads
// would keep its forked children from running a backward pass. After that all, bound or not.
c10::DeviceIndex devices_for_autograd();

// Call it before a tensor is made. It starts the threads if autograd's one chance has passed.
void prepare_autograd();

}  // namespace torch_ort
