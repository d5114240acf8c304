#include "runtime/overlap.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <array>
#include <vector>

#include "runtime/text.h"
#include "support/draw.h"

namespace ridgeline {
namespace {

// The cases are cheap and few of them lie near a boundary, so each of RapidCheck's trials draws several.
constexpr int kDraws = 50;

std::array<double, 4096> memory;

DType draw_dtype() { return *rc::gen::element(DType::int8, DType::fp16, DType::fp32); }

char* element(DType dtype, std::int64_t index) {
  return reinterpret_cast<char*>(&memory[memory.size() / 2]) + (index * size_of(dtype));
}

TensorView draw_view() {
  Dims shape;
  Dims strides;
  for (std::int64_t rank = draw(0, 3); rank > 0; --rank) {
    shape.push_back(draw(0, 4));
    strides.push_back(draw(-12, 12));
  }
  const DType dtype = draw_dtype();
  return {element(dtype, draw(-8, 8)), dtype, shape, strides};
}

// The address of each byte of each element, sorted, with repeats.
std::vector<const char*> bytes_of(const TensorView& view) {
  std::vector<const char*> bytes;
  const int size = size_of(view.dtype());
  for (std::int64_t index = 0; index < view.element_count(); ++index) {
    const char* address = static_cast<const char*>(view.data());
    std::int64_t rest = index;
    for (int i = 0; i < view.rank(); ++i) {
      address += rest % view.shape()[i] * view.strides()[i] * size;
      rest /= view.shape()[i];
    }
    for (int byte = 0; byte < size; ++byte) bytes.push_back(address + byte);
  }
  std::ranges::sort(bytes);
  return bytes;
}

// Views of one dense tensor of rank 3, in a drawn order of dimensions.
class Slicer {
 public:
  static constexpr std::int64_t kExtent = 6;

  Slicer() {
    for (std::int64_t i = draw(0, 5); i > 0; --i) std::ranges::next_permutation(strides_);
  }

  // Lies within [begin, end) of the first dimension and anywhere in the others, running either way in each.
  TensorView draw_slice(std::int64_t begin, std::int64_t end) const {
    Dims shape;
    Dims strides;
    std::int64_t offset = 0;
    for (const std::int64_t stride : strides_) {
      const std::int64_t limit = shape.empty() ? end : kExtent;
      const std::int64_t first = draw(shape.empty() ? begin : 0, limit - 1);
      const std::int64_t last = draw(first, limit - 1);
      const bool reversed = draw(0, 1) == 1;
      offset += (reversed ? last : first) * stride;
      shape.push_back(last - first + 1);
      strides.push_back(reversed ? -stride : stride);
    }
    return {element(dtype_, offset), dtype_, shape, strides};
  }

 private:
  DType dtype_ = draw_dtype();
  std::array<std::int64_t, 3> strides_{1, kExtent, (kExtent * kExtent)};
};

std::string describe(const TensorView& view) {
  return concat(view.dtype(), ' ', view.shape(), " with strides ", view.strides(), " at ", view.data());
}

RC_GTEST_PROP(Overlap, NeverMissesAViewThatOverlapsItself, ()) {
  for (int i = 0; i < kDraws; ++i) {
    const TensorView view = draw_view();
    const auto bytes = bytes_of(view);
    if (std::ranges::adjacent_find(bytes) != bytes.end() && !may_overlap_itself(view)) RC_FAIL(describe(view));
  }
}

RC_GTEST_PROP(Overlap, NeverMissesTwoViewsThatMeet, ()) {
  for (int i = 0; i < kDraws; ++i) {
    const TensorView a = draw_view();
    const TensorView b = draw_view();
    const auto bytes = bytes_of(a);
    const bool meet = std::ranges::find_first_of(bytes, bytes_of(b)) != bytes.end();
    if (meet && !may_overlap(a, b)) RC_FAIL(describe(a) + " and " + describe(b));
  }
}

RC_GTEST_PROP(Overlap, AcceptsDisjointSlicesOfOneTensor, ()) {
  for (int i = 0; i < kDraws; ++i) {
    const Slicer slicer;
    const std::int64_t cut = draw(1, Slicer::kExtent - 1);
    const TensorView a = slicer.draw_slice(0, cut);
    const TensorView b = slicer.draw_slice(cut, Slicer::kExtent);
    if (may_overlap_itself(a)) RC_FAIL(describe(a));
    if (may_overlap(a, b) || may_overlap(b, a)) RC_FAIL(describe(a) + " and " + describe(b));
  }
}

TEST(Overlap, AViewWithoutElementsOverlapsNothing) {
  const TensorView empty(memory.data(), DType::fp64, {0, 4}, {0, 0});
  EXPECT_FALSE(may_overlap_itself(empty));
  EXPECT_FALSE(may_overlap(empty, {memory.data(), DType::fp64, {4}}));
}

}  // namespace
}  // namespace ridgeline
