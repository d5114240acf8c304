// Packed queries against a paged cache, and above all one whose table is faulty.
#include <cmath>
#include <limits>
#include <numeric>

#include "ridgeline/attention.h"
#include "support/known_values.h"

namespace ridgeline {
namespace {

using enum DType;
using Values = std::vector<double>;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr std::int64_t kDim = 8;

class AttentionPages : public KnownValues {
 protected:
  // One head, whose i-th row is all values[i]. The values repeat.
  TensorView cache(std::int64_t pages, std::int64_t page_size, const Values& values) {
    Values elements;
    for (const double value : values) elements.insert(elements.end(), kDim, value);
    return input(fp16, {pages, 1, page_size, kDim}, elements);
  }

  // With q = 0, each query gives the mean of the values that it sees. `kv` serves as keys too.
  void expect_means(const TensorView& kv, const Values& queries, const Values& keys, AttentionOptions options,
                    const Values& means) {
    const TensorView q = input(fp16, {std::ssize(means), 1, kDim}, {0});
    const TensorView q_offsets = offsets_of(queries);
    const TensorView k_offsets = offsets_of(keys);
    workloads::GuardedTensor& out = make(fp16, q.shape());
    workloads::GuardedTensor& lse = make(fp32, {1, std::ssize(means)});
    options.lse = lse.view();
    for_each_kernel(harness::Rig(GetParam()), "attention", [&](const std::string& kernel) {
      out.fill({}, 1);  // or the poison would pass for the answer
      lse.fill({}, 1);
      attention_packed({.device = GetParam(), .kernel = kernel}, out.view(), q, kv, kv, q_offsets, k_offsets, options);
      const auto rows = rows_of(out);
      const Values logs = rows_of(lse)[0];
      for (std::size_t i = 0; i < means.size(); ++i) {
        ASSERT_THAT(rows[i], testing::Each(testing::NanSensitiveDoubleNear(means[i], 4e-3))) << "row " << i;
        ASSERT_EQ(std::isnan(logs[i]), std::isnan(means[i])) << "row " << i;
      }
    });
  }

 private:
  TensorView offsets_of(const Values& lengths) {
    Values offsets(lengths.size() + 1);
    std::partial_sum(lengths.begin(), lengths.end(), offsets.begin() + 1);
    return input(int32, {std::ssize(offsets)}, offsets);
  }
};

TEST_P(AttentionPages, MayComeInAnyOrderAndBeShared) {
  const TensorView pages = input(int32, {3, 2}, {0, 2, 2, 2, 2, -1});
  expect_means(cache(3, 2, {1, 3, kNan, kNan, 5, 7}), {3, 1, 2}, {3, 4, 1}, {.causal = true, .pages = pages},
               {1, 2, 3, 6, 0, 5});
}

TEST_P(AttentionPages, BehindTheWindowMayBeGone) {
  const TensorView pages = input(int32, {1, 4}, {-1, 99, 0, 0});
  expect_means(cache(1, 2, {1, 3}), {2}, {7}, {.causal = true, .window = 2, .pages = pages}, {2, 2});
}

// Only the last query sees the second sequence's, and only the first the third's.
TEST_P(AttentionPages, AMissingOneSpoilsAllOfItsSequenceAndNoOther) {
  constexpr std::size_t kColumns = 101;
  constexpr double kQueries = 398;
  for (const double bad :
       {-1.0, 2.0, double{std::numeric_limits<int>::max()}, double{std::numeric_limits<int>::min()}}) {
    Values ids(4 * kColumns, 1);
    ids[(2 * kColumns) - 1] = ids[2 * kColumns] = bad;
    Values means(kQueries, 2);
    means.resize(3 * kQueries, kNan);
    means.push_back(2);
    expect_means(cache(2, 4, {2}), {kQueries, kQueries, kQueries, 1}, Values(4, 401),
                 {.causal = true, .window = 1, .pages = input(int32, {4, kColumns}, ids)}, means);
  }
}

TEST_P(AttentionPages, KeysBeyondTheTableSpoilOnlyTheirSequence) {
  expect_means(cache(1, 4, {2}), {1, 2, 1, 1}, {8, 9, 100000, 0}, {.pages = input(int32, {4, 2}, {0})},
               {2, kNan, kNan, kNan, 0});
}

TEST_P(AttentionPages, ThereMayBeNone) {
  expect_means(cache(0, 4, {}), {1, 1}, {0, 1}, {.pages = input(int32, {2, 1}, {0})}, {0, kNan});
  expect_means(cache(1, 4, {2}), {1, 1}, {0, 1}, {.pages = input(int32, {2, 0}, {})}, {0, kNan});
}

RIDGELINE_ON_EACH_DEVICE(AttentionPages);

}  // namespace
}  // namespace ridgeline
