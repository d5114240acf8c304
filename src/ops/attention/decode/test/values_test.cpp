#include <cuda_runtime_api.h>

#include <cmath>
#include <limits>

#include "ridgeline/attention_decode.h"
#include "runtime/cuda/check.h"
#include "support/known_values.h"

namespace ridgeline {
namespace {

using enum DType;
using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using testing::IsNan;

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr std::int64_t kDim = 8;

class DecodeValues : public KnownValues {
 protected:
  // [outer, 1, rows, kDim], whose i-th row is all values[i]. The values repeat.
  TensorView rows(std::int64_t outer, std::int64_t count, const std::vector<double>& values, DType dtype = fp16) {
    std::vector<double> elements;
    for (const double value : values) elements.insert(elements.end(), kDim, value);
    return input(dtype, {outer, 1, count, kDim}, elements);
  }

  TensorView lengths(const std::vector<double>& values) { return input(int32, {std::ssize(values)}, values); }

  // With q = 0, each query gives the mean of the values that it sees. `cache` serves as keys too.
  void expect_means(const TensorView& cache, const TensorView& counts, const AttentionDecodeOptions& options,
                    const std::vector<double>& means) {
    const std::int64_t batch = counts.element_count();
    const TensorView q = rows(batch, std::ssize(means) / batch, {0});
    std::vector<testing::Matcher<double>> columns;
    for (const double mean : means) columns.insert(columns.end(), kDim, testing::NanSensitiveDoubleNear(mean, 4e-3));
    workloads::GuardedTensor& out = make(fp16, {q.element_count()});
    const auto run = [&](const Context& context) {
      attention_decode(context, {out.view().data(), fp16, q.shape()}, q, cache, cache, counts, options);
    };
    expect_rows("attention_decode", out, run, testing::ElementsAreArray(columns));
  }
};

TEST_P(DecodeValues, TheLastQueryOwnsTheLastKeyAndAWindowCountsItsOwn) {
  const TensorView cache = rows(2, 5, {1, 2, 6, 7, kNan});
  expect_means(cache, lengths({4, 1}), {}, {3, 4, 0, 1});
  expect_means(cache, lengths({4, 2}), {.window = 2}, {4, 6.5, 1, 1.5});
}

TEST_P(DecodeValues, WithoutCausalAQuerySeesTheLaterTokensInItsWindow) {
  const TensorView cache = rows(1, 5, {1, 2, 6, 7, kNan});
  expect_means(cache, lengths({4}), {.causal = false}, {4, 4, 4});
  expect_means(cache, lengths({1}), {.causal = false}, {1, 1, 1});
  expect_means(cache, lengths({4}), {.causal = false, .score = {.window_left = 0, .window_right = 1}}, {4, 6.5, 7});
  expect_means(cache, lengths({4}), {.score = {.window_left = 0, .window_right = 1}}, {2, 6, 7});
}

TEST_P(DecodeValues, SlopesCountFromTheQuerysOwnKey) {
  const AttentionDecodeOptions halving{.causal = false, .score = {.alibi_slopes = input(fp32, {1}, {std::log(2)})}};
  expect_means(rows(1, 3, {7, 0, 0}), lengths({3}), halving, {4, 1.75, 1});
}

TEST_P(DecodeValues, StartsCountPlacesInThePages) {
  const TensorView cache = rows(2, 2, {5, 7, kNan, 3});
  const TensorView pages = input(int32, {3, 3}, {-1, 1, 0});
  expect_means(cache, lengths({3, 2, 3}), {.pages = pages, .starts = lengths({3, 3, 4})}, {5, 4, kNan});
  expect_means(cache, lengths({1, 1, 0}), {.pages = pages, .starts = lengths({1, -1, 6})}, {kNan, kNan, 0});
}

TEST_P(DecodeValues, AnE4m3CacheIsScaled) {
  expect_means(rows(2, 4, {1, 2, 6, kNan}, e4m3), lengths({3, 4}), {.scale_v = input(fp32, {1}, {0.5})}, {1.5, kNan});
}

// Scaled scores of 8 and 4. Without the cap the result is 0.9820.
TEST_P(DecodeValues, ACapSquashesTheScaledScores) {
  const TensorView q = rows(1, 1, {1});
  const TensorView counts = lengths({2});
  workloads::GuardedTensor& out = make(fp16, q.shape());
  const auto expect_capped = [&](const TensorView& k, AttentionDecodeOptions options) {
    const TensorView v = rows(1, 2, {1, 0}, k.dtype());
    options.score.softcap = 2;
    const auto run = [&](const Context& context) { attention_decode(context, out.view(), q, k, v, counts, options); };
    expect_rows("attention_decode", out, run, Each(DoubleNear(0.5176, 1e-3)));
  };
  expect_capped(rows(1, 2, {2, 1}), {.scale = 0.5});
  expect_capped(rows(1, 2, {8, 4}, e4m3), {.scale = 0.5, .scale_k = input(fp32, {1}, {0.25})});
}

TEST_P(DecodeValues, PagesMayComeInAnyOrderAndBeShared) {
  const TensorView cache = rows(3, 2, {1, 3, kNan, kNan, 5, 7});
  expect_means(cache, lengths({3, 4, 1}), {.pages = input(int32, {3, 2}, {0, 2, 2, 2, 2, -1})}, {3, 6, 5});
}

TEST_P(DecodeValues, PagesBehindTheWindowMayBeGone) {
  expect_means(rows(1, 2, {1, 3}), lengths({6}), {.pages = input(int32, {1, 3}, {-1, 99, 0}), .window = 2}, {2});
}

TEST_P(DecodeValues, ASinkCountsOnceHoweverTheKeysAreSplit) {
  for (const std::int64_t length : {1, 3000}) {
    const auto keys = static_cast<double>(length);
    expect_means(rows(1, length, {2}), lengths({keys}), {.sinks = input(fp32, {1}, {std::log(keys)})}, {1});
    expect_means(rows(1, length, {2}), lengths({keys}), {.sinks = input(fp32, {1}, {-kInf})}, {2});
  }
}

TEST_P(DecodeValues, ALengthOutsideTheCacheSpoilsOnlyItsSequence) {
  const TensorView counts =
      lengths({-1, 300, 301, 0, std::numeric_limits<int>::max(), std::numeric_limits<int>::min()});
  const std::vector<double> means{kNan, 2, kNan, 0, kNan, kNan};
  expect_means(rows(6, 300, {2}), counts, {}, means);
  expect_means(rows(1, 3, {2}), counts, {.pages = input(int32, {6, 100}, {0})}, means);
  expect_means(rows(0, 3, {}), lengths({0, 1}), {.pages = input(int32, {2, 1}, {0})}, {0, kNan});
}

// A long sequence is split, and only one of its parts meets the page.
TEST_P(DecodeValues, AMissingPageSpoilsOnlyItsSequence) {
  for (const std::size_t count : {1U, 200U}) {
    std::vector<double> pages(4 * count, 1);
    pages[0] = -1;
    pages[(2 * count) + (count / 2)] = 2;
    pages.back() = std::numeric_limits<int>::max();
    const TensorView table = input(int32, {4, static_cast<std::int64_t>(count)}, pages);
    expect_means(rows(2, 4, {2}), input(int32, {4}, {4 * static_cast<double>(count)}), {.pages = table},
                 {kNan, 2, kNan, kNan});
  }
}

TEST_P(DecodeValues, LseIsMinusInfinityWithoutKeysAndNanWithABadLength) {
  const TensorView q = rows(3, 1, {0});
  const TensorView cache = rows(3, 1000, {1});
  const TensorView counts = lengths({0, 1000, 1001});
  const TensorView out = make(fp16, q.shape()).view();
  workloads::GuardedTensor& lse = make(fp32, {3});
  const auto run = [&](const Context& context) {
    attention_decode(context, out, q, cache, cache, counts, {.lse = TensorView(lse.view().data(), fp32, {3, 1, 1})});
  };
  expect_rows("attention_decode", lse, run, ElementsAre(-kInf, DoubleNear(std::log(1000), 1e-5), IsNan()));
}

TEST_P(DecodeValues, AHugeScoreInAnyPartTakesAllTheWeight) {
  const TensorView q = rows(1, 1, {100});
  const TensorView counts = lengths({2000});
  workloads::GuardedTensor& out = make(fp16, q.shape());
  for (const std::size_t at : {0U, 777U, 1999U}) {
    std::vector<double> keys(2000, -50);
    keys[at] = 50;
    const TensorView cache = rows(1, 2000, keys);
    const auto run = [&](const Context& context) { attention_decode(context, out.view(), q, cache, cache, counts); };
    expect_rows("attention_decode", out, run, Each(50.0));
  }
}

RIDGELINE_ON_EACH_DEVICE(DecodeValues);

using HugeDecode = DecodeValues;

TEST_P(HugeDecode, ReadsAPageBeyond2To32Elements) {
  constexpr std::int64_t kPageSize = 256;
  constexpr std::int64_t kPageBytes = 2 * kPageSize * kDim;
  constexpr std::int64_t kLastPage = (std::int64_t{1} << 33) / kPageBytes;
  constexpr std::int64_t kBytes = (kLastPage + 1) * kPageBytes;
  if (workloads::memory_limit(GetParam()) < 2 * kBytes) GTEST_SKIP() << "needs " << 2 * kBytes << " bytes on the card";

  workloads::Buffer cache(GetParam(), kBytes);
  cache.poison();
  const TensorView page = rows(1, kPageSize, {2});
  gpu::check(cudaMemcpy(cache.data() + kBytes - kPageBytes, page.data(), kPageBytes, cudaMemcpyDefault),
             "filling a page");
  expect_means({cache.data(), fp16, {kLastPage + 1, 1, kPageSize, kDim}}, lengths({kPageSize}),
               {.pages = input(int32, {1, 1}, {kLastPage})}, {2});
}

INSTANTIATE_TEST_SUITE_P(Gpu, HugeDecode, testing::Values(cuda_device(0)));

}  // namespace
}  // namespace ridgeline
