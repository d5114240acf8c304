// Elements on the host: making them from a seed, and reading them as fp64.
#pragma once

#include <cstdint>
#include <span>

#include "ridgeline/dtype.h"

namespace ridgeline::workloads {

// Values are rounded to the dtype, and saturate in the 8-bit ones.
struct Normal {
  double mean = 0;
  double deviation = 1;
  double step = 0;  // unless zero, they are first rounded to multiples of this
};

// `count` elements of an array, `stride` apart.
struct Run {
  std::int64_t first;
  std::int64_t stride;
  std::int64_t count;
};

// Mixes the bits of a counter: the same on every machine.
constexpr std::uint64_t scramble(std::uint64_t value) {
  value = (value + 1) * 0x9E3779B97F4A7C15U;
  value = (value ^ (value >> 30U)) * 0xBF58476D1CE4E5B9U;
  value = (value ^ (value >> 27U)) * 0x94D049BB133111EBU;
  return value ^ (value >> 31U);
}

// An element's value depends only on the seed and its index, so threads may share the work in any way.
void fill_values(void* array, DType dtype, const Run& run, const Normal& normal, std::uint64_t seed);

void read_values(const void* array, DType dtype, std::int64_t first, std::int64_t stride, std::span<double> values);

}  // namespace ridgeline::workloads
