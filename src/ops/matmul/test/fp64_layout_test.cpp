#include <gtest/gtest.h>

#include <set>

#include "ops/matmul/sm90/fp64/layout.h"

namespace ridgeline::ops::matmul::fp64 {
namespace {

TEST(MatmulFp64Layout, TheLanesOfARowTakeEachKOnce) {
  std::set<unsigned> taken;
  for (unsigned i = 0; i < 16; ++i) taken.insert(k_of(i % 4, i / 4));
  EXPECT_EQ(taken.size(), 16);
  EXPECT_EQ(*taken.rbegin(), 15);
}

TEST(MatmulFp64Layout, AHalfWarpMeetsEveryBankOnce) {
  for (const bool across : {false, true}) {
    for (unsigned read = 0; read < 4 * 32; ++read) {
      std::set<unsigned> banks;
      for (unsigned lane = 0; lane < 16; ++lane)
        banks.insert(offset_of(across, (read / 4 * 4) + (lane / 4), k_of(lane, read % 4)) % 128);
      EXPECT_EQ(banks.size(), 16) << across << ' ' << read;
    }
  }
}

}  // namespace
}  // namespace ridgeline::ops::matmul::fp64
