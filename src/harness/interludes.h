// What runs on the card between timed calls. Both are ordinary launches, so no kernel overlaps them.
#pragma once

#include "harness/workloads/buffer.h"

namespace ridgeline::harness {

// Stands for one of torch's smallest kernels.
void queue_spacer(Stream stream);

// Reads the buffer through L2. Writing it would leave dirty lines, which the next call would pay to write back.
void queue_sweep(const workloads::Buffer& buffer, Stream stream);

}  // namespace ridgeline::harness
