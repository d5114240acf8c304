#pragma once

#include <rapidcheck.h>

#include <cstdint>

#include "harness/workloads/random.h"

namespace ridgeline {

// From low to high inclusive, whatever the size of RapidCheck's trial.
inline std::int64_t draw(std::int64_t low, std::int64_t high) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(low, high + 1));
}

inline bool one_in(std::int64_t count) { return draw(1, count) == count; }

inline const workloads::Random kShrinkingRandom(draw);

}  // namespace ridgeline
