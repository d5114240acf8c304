#pragma once

#include <string_view>

#include "probe/record/tests.h"

namespace ridgeline::probe {

// Whether Ridgeline's kernel of that name has the instructions that such a card needs for its full rate in a matmul.
constexpr bool can_reach_full_rate(int compute_capability, Test test, std::string_view kernel) {
  if (kernel.starts_with("sm90")) return true;
  if (!kernel.starts_with("sm80_tiled")) return false;
  // For the other precisions Hopper needs wgmma, and Blackwell's data-centre cards need tcgen05.
  const int major = compute_capability / 10;
  return test == Test::fp64 || test == Test::fp32 || major == 8 || major == 12;
}

}  // namespace ridgeline::probe
