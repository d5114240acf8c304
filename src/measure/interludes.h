// What runs on the card between timed calls. Both are ordinary launches, so no kernel overlaps them.
#pragma once

#include "workloads/buffer.h"

namespace ridgeline::measure {

// Stands for one of torch's smallest kernels.
void queue_spacer(Stream stream);

// Reads the buffer through L2. Writing it would leave dirty lines, which the next call would pay to write back.
void queue_sweep(const workloads::Buffer& buffer, Stream stream);

}  // namespace ridgeline::measure
