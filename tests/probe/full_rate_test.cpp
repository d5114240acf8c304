
#include <gtest/gtest.h>

#include "probe/record/rates.h"

namespace ridgeline::probe {
namespace {

using enum probe::Test;

TEST(FullRate, NeedsEachCardsOwnInstructions) {
  EXPECT_TRUE(can_reach_full_rate(90, int8, "sm90_wgmma (tile 128x256, 4 stages)"));
  EXPECT_FALSE(can_reach_full_rate(86, fp32, "sm80_scalar"));
  for (const int capability : {80, 86, 89, 120}) {
    EXPECT_TRUE(can_reach_full_rate(capability, fp16, "sm80_tiled (tile 128x256)")) << capability;
  }
  for (const int capability : {90, 100, 103}) {
    for (const probe::Test test : {tf32, fp16, bf16, fp8, int8}) {
      EXPECT_FALSE(can_reach_full_rate(capability, test, "sm80_tiled")) << capability << ' ' << name_of(test);
    }
    for (const probe::Test test : {fp64, fp32}) EXPECT_TRUE(can_reach_full_rate(capability, test, "sm80_tiled"));
  }
}

}  // namespace
}  // namespace ridgeline::probe
