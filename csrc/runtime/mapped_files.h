// The pages of files that a process has mapped, as checkpoints are.
#pragma once

#include <cstddef>

namespace torch_ort {

// Stops holding those within a range that are as their file has them. They come back if they are read again.
// Otherwise a model that is moved to the device would be resident twice until its last tensor has moved.
void release_mapped_pages(const void* data, size_t nbytes);

}  // namespace torch_ort
