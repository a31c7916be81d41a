// Lets torch_ort/recovery.py remove what an error leaves half made. The bindings set these hooks.
#pragma once

#include <c10/util/Exception.h>

namespace torch_ort {

// Resets to None each `grad` that a backward pass has left with no value.
inline void (*forget_lost_gradients)();

// Call it before throwing an error, which ends the optimizer's step that this thread may be in.
inline void (*abandon_step)();

template <class Function>
void abandoning_step_if_refused(const Function& allocate) {
  try {
    allocate();
  } catch (const c10::OutOfMemoryError&) {
    abandon_step();
    throw;
  }
}

}  // namespace torch_ort
