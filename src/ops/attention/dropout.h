// Which weights dropout drops. Nothing is stored: each pass works it out again from the seed.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "runtime/portable.h"

namespace ridgeline::ops::attention {

struct WordPair {
  std::uint32_t first;
  std::uint32_t second;
};

// The counter-based generator Philox 2x32, with its usual ten rounds.
RIDGELINE_HOST_DEVICE WordPair philox(WordPair counter, std::uint32_t key) {
  for (int round = 0; round < 10; ++round, key += 0x9E3779B9U) {
    const std::uint64_t product = std::uint64_t{0xD256D193U} * counter.first;
    counter = {static_cast<std::uint32_t>(product >> 32U) ^ key ^ counter.second, static_cast<std::uint32_t>(product)};
  }
  return counter;
}

// Those of one head of one sequence. A draw decides four weights, whose queries and whose keys are 8 apart. A thread's
// accumulators hold all four, whether they are transposed or not.
struct DropoutStream {
  WordPair key;
  std::uint32_t threshold;

  // For a query and a key in the first half of their 16. Bit 2 * i + j is set if (query + 8 * i, key + 8 * j) is kept.
  RIDGELINE_HOST_DEVICE unsigned draw(unsigned query, unsigned its_key) const {
    const auto [low, high] = philox({query + key.second, its_key}, key.first);
    const auto bit = [&](std::uint32_t number, unsigned place) { return number >= threshold ? 1U << place : 0; };
    return bit(low & 0xFFFFU, 0) | bit(low >> 16U, 1) | bit(high & 0xFFFFU, 2) | bit(high >> 16U, 3);
  }

  RIDGELINE_HOST_DEVICE bool keeps(unsigned query, unsigned its_key) const {
    return (draw(query & ~8U, its_key & ~8U) >> ((2 * (query / 8 % 2)) + (its_key / 8 % 2)) & 1U) != 0;
  }
};

struct Dropout {
  const std::int32_t* seed = nullptr;  // null if nothing is dropped
  std::int64_t seed_stride = 0;
  std::uint32_t threshold = 0;  // of 16-bit numbers
  float scale = 1;              // of the weights that are kept

  static Dropout of(float probability, const std::int32_t* seed, std::int64_t seed_stride) {
    constexpr float kRange = 65536;
    if (probability == 0) return {};
    const float dropped = std::min(std::round(probability * kRange), probability < 1 ? kRange - 1 : kRange);
    return {seed, seed_stride, static_cast<std::uint32_t>(dropped), dropped < kRange ? kRange / (kRange - dropped) : 0};
  }

  RIDGELINE_HOST_DEVICE bool drops() const { return seed != nullptr; }

  RIDGELINE_HOST_DEVICE DropoutStream stream(unsigned sequence, unsigned head) const {
    const WordPair start{static_cast<std::uint32_t>(seed[0]), static_cast<std::uint32_t>(seed[seed_stride])};
    return {philox(philox(start, sequence), head), threshold};
  }
};

}  // namespace ridgeline::ops::attention
