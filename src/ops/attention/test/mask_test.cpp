#include "ops/attention/mask.h"

#include <gtest/gtest.h>

namespace ridgeline::ops::attention {
namespace {

bool holds(const KeyRange& range, int index) { return index >= range.begin && index < range.end; }

void expect_definition(int queries, int keys, int window) {
  SCOPED_TRACE(testing::Message() << queries << " queries, " << keys << " keys, window " << window);
  const Mask mask = Mask::band(queries, keys, window - 1, 0);
  for (int query = -2; query < queries + 2; ++query) {
    const int own_key = query + keys - queries;
    for (int key = -2; key < keys + 2; ++key) {
      const bool is_query = holds({0, queries}, query);
      const bool is_key = holds({0, keys}, key);
      const bool seen = is_query && is_key && key <= own_key && key > own_key - window;
      ASSERT_EQ(is_query && holds(mask.seen_by(query), key), seen) << query << ", " << key;
      ASSERT_EQ(is_key && holds(mask.transposed(queries).seen_by(key), query), seen) << query << ", " << key;
    }
  }
}

TEST(AttentionMask, MatchesItsDefinitionBothWaysAtEverySmallSize) {
  for (int queries = 1; queries <= 12; ++queries) {
    for (int keys = 0; keys <= 12; ++keys) {
      for (int window = 1; window <= 13; ++window) expect_definition(queries, keys, window);
      expect_definition(queries, keys, kMaxLength);
    }
  }
}

// A kernel skips the masking of a block that is wholly shown, and all the work of one that is wholly hidden.
void expect_blocks(const Mask& mask, int queries) {
  constexpr int kSide = 3;
  for (int first = 0; first + kSide <= queries; ++first) {
    for (int key = 0; key < mask.keys + kSide; ++key) {
      int seen = 0;
      for (int i = 0; i < kSide * kSide; ++i)
        seen += holds(mask.seen_by(first + (i / kSide)), key + (i % kSide)) ? 1 : 0;
      ASSERT_EQ(mask.shows_all(first, first + kSide - 1, {key, key + kSide}), seen == kSide * kSide);
      ASSERT_EQ(mask.hides_all(first, first + kSide - 1, {key, key + kSide}), seen == 0);
    }
  }
}

TEST(AttentionMask, KnowsTheBlocksThatItShowsOrHidesWhole) {
  for (int queries = 1; queries <= 12; ++queries) {
    for (int keys = 0; keys <= 12; ++keys) {
      expect_blocks({keys}, queries);
      for (int window = 1; window <= 13; ++window) {
        expect_blocks(Mask::band(queries, keys, window - 1, window % 2 * 3), queries);
        expect_blocks(Mask::band(queries, keys, window - 1, window % 2 * 3).transposed(queries), keys);
      }
    }
  }
}

TEST(AttentionMask, HoldsAtTheLongestLengths) {
  EXPECT_EQ(Mask{kMaxLength}.seen_by(0).end, kMaxLength);
  EXPECT_EQ(Mask{kMaxLength}.seen_by(kMaxLength - 1).begin, 0);
  EXPECT_EQ(Mask{kMaxLength}.transposed(kMaxLength).seen_by(kMaxLength - 1).begin, 0);
  EXPECT_EQ(Mask::band(1, kMaxLength, kMaxLength, 0).seen_by(0).begin, 0);
  EXPECT_EQ(Mask::band(kMaxLength, 1, kMaxLength, 0).seen_by(kMaxLength - 1).end, 1);
}

}  // namespace
}  // namespace ridgeline::ops::attention
