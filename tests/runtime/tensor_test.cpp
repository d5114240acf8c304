#include "ridgeline/tensor.h"

#include <array>
#include <limits>

#include "ridgeline/error.h"
#include "runtime/text.h"
#include "support/errors.h"

namespace ridgeline {
namespace {

constexpr std::int64_t kLargest = std::numeric_limits<std::int64_t>::max();
constexpr std::int64_t kSmallest = std::numeric_limits<std::int64_t>::min();

std::array<float, 24> memory;

auto viewing(const Dims& shape, const Dims& strides = {}, const void* data = memory.data()) {
  return [=] { return TensorView(data, DType::fp32, shape, strides); };
}

TEST(Dims, CountsNegativeIndicesFromTheEnd) {
  const Dims dims{2, 3, 4};
  EXPECT_EQ(dims[0], 2);
  EXPECT_EQ(dims[-1], 4);
  EXPECT_EQ(dims[-3], 2);
}

TEST(Dims, DiffersByATrailingZero) { EXPECT_NE((Dims{2, 0}), Dims{2}); }

TEST(Dims, RefusesANinthDimension) {
  Dims dims{1, 1, 1, 1, 1, 1, 1, 1};
  EXPECT_THAT([&] { dims.push_back(1); }, fails_with<InvalidArgument>("at most 8 dimensions"));
  EXPECT_EQ(dims.size(), 8);
}

TEST(TensorView, IsDenseAndRowMajorWithoutStrides) {
  const TensorView view = viewing({2, 3, 4})();
  EXPECT_EQ(view.strides(), (Dims{12, 4, 1}));
  EXPECT_EQ(view.element_count(), 24);
}

TEST(TensorView, KeepsZeroAndNegativeStrides) {
  EXPECT_EQ(viewing({5, 4}, {0, -1}, &memory[3])().strides(), (Dims{0, -1}));
}

TEST(TensorView, OfRankZeroHasOneElement) { EXPECT_EQ(viewing({})().element_count(), 1); }

TEST(TensorView, WithoutElementsNeedsNoMemory) {
  EXPECT_EQ(TensorView(nullptr, DType::fp16, {3, 0}).element_count(), 0);
}

TEST(TensorView, IsWritableUnlessItsPointerIsToConst) {
  EXPECT_TRUE(TensorView(memory.data(), DType::fp32, {2, 2}).transposed().writable());
  EXPECT_FALSE(viewing({2, 2})().transposed().writable());
}

TEST(TensorView, TransposesItsLastTwoDimensions) {
  const TensorView view = viewing({2, 3, 4})().transposed();
  EXPECT_EQ(view.shape(), (Dims{2, 4, 3}));
  EXPECT_EQ(view.strides(), (Dims{12, 1, 4}));
  EXPECT_EQ(view.data(), memory.data());
  EXPECT_THAT([] { viewing({4})().transposed(); }, fails_with<InvalidArgument>("two dimensions, got [4]"));
}

TEST(TensorView, NamesWhatIsWrongWithItsArguments) {
  const void* odd = reinterpret_cast<const char*>(memory.data()) + 2;
  EXPECT_THAT(viewing({2, -1}), fails_with<InvalidArgument>("[2, -1] has a negative extent"));
  EXPECT_THAT(viewing({2, 3}, {1}), fails_with<InvalidArgument>("the strides are [1]"));
  EXPECT_THAT(viewing({2}, {}, nullptr), fails_with<InvalidArgument>("is null"));
  EXPECT_THAT(viewing({2}, {}, odd), fails_with<InvalidArgument>("aligned to 4 bytes"));
}

TEST(TensorView, RefusesSizesThatOverflow) {
  constexpr std::int64_t kLimit = std::int64_t{1} << 56;
  const auto overflows = fails_with<InvalidArgument>("overflows");
  EXPECT_EQ(viewing({kLimit})().element_count(), kLimit);
  EXPECT_THAT(viewing({kLimit + 1}), overflows);
  EXPECT_THAT(viewing({1LL << 32, 1LL << 32}), overflows);
  EXPECT_THAT(viewing({kLargest, kLargest}, {0, 0}), overflows);
  EXPECT_THAT(viewing({3}, {kLargest}), overflows);
  EXPECT_THAT(viewing({2}, {kSmallest}), overflows);
  EXPECT_THAT(viewing({2, 2}, {kLimit, -kLimit}), overflows);
}

}  // namespace
}  // namespace ridgeline
