#pragma once

namespace ridgeline::gpu {

// How many clusters of that size the current card runs at once, if each block takes that much shared memory. Zero if it
// cannot tell, as when the build has no code for Hopper.
int count_resident_clusters(int blocks, int shared_bytes);

}  // namespace ridgeline::gpu
