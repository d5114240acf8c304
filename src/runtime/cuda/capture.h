// Tells whose kernel a stream's next one will follow. That can be known only while it is captured into a graph.
#pragma once

#include <cstdint>

#include "ridgeline/context.h"

namespace ridgeline::gpu {

enum class Ahead : std::uint8_t { unknown, own_kernel, other_work };

Ahead what_is_ahead(Stream stream);

// Call it after a launch into a stream for which the answer was known.
void note_own_kernel(Stream stream);

}  // namespace ridgeline::gpu
