#pragma once

#include <cstdint>
#include <span>

#include "ridgeline/context.h"

namespace ridgeline::harness {

// What this process holds on the host, or what all processes hold on a card.
std::int64_t bytes_in_use(Device device);

// How far the least of the last quarter of some readings lies above the least of the second quarter. The first covers
// warming up, and taking the least hides what is held only for a moment. Zero for fewer than four readings.
std::int64_t growth_of(std::span<const std::int64_t> readings);

}  // namespace ridgeline::harness
