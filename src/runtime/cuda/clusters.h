#pragma once

#include "ridgeline/context.h"

namespace ridgeline::gpu {

// How many clusters of that many blocks the stream's SMs run at once, if each takes that much shared memory. Zero
// if it cannot tell, as when the build has no code for Hopper.
int count_resident_clusters(int blocks, int shared_bytes, Stream stream);

}  // namespace ridgeline::gpu
