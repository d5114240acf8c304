#include "runtime/overlap.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

namespace ridgeline {
namespace {

std::int64_t stride_bytes(const TensorView& view, int dimension) {
  return view.shape()[dimension] > 1 ? view.strides()[dimension] * size_of(view.dtype()) : 0;
}

// The bytes that the view touches, leaving out steps that are multiples of `period` (none if it is 0).
ByteRange footprint(const TensorView& view, std::int64_t period) {
  ByteRange range{reinterpret_cast<std::intptr_t>(view.data()), size_of(view.dtype())};
  for (int i = 0; i < view.rank(); ++i) {
    const std::int64_t stride = stride_bytes(view, i);
    if (period != 0 && stride % period == 0) continue;
    const std::int64_t reach = stride * (view.shape()[i] - 1);
    range.begin += std::min<std::int64_t>(reach, 0);
    range.size += std::abs(reach);
  }
  return range;
}

// Views whose addresses differ modulo some period cannot meet. The periods worth trying are their own strides.
bool apart_modulo_a_stride(const TensorView& view, const TensorView& other) {
  for (int i = 0; i < view.rank(); ++i) {
    const std::int64_t period = std::abs(stride_bytes(view, i));
    if (period == 0) continue;
    const ByteRange first = footprint(view, period);
    const ByteRange second = footprint(other, period);
    const std::int64_t gap = (((second.begin - first.begin) % period) + period) % period;
    if (gap >= first.size && gap + second.size <= period) return true;
  }
  return false;
}

}  // namespace

ByteRange footprint_of(const TensorView& view) { return footprint(view, 0); }

bool may_overlap_itself(const TensorView& view) {
  if (view.element_count() == 0) return false;
  std::array<std::pair<std::int64_t, std::int64_t>, Dims::kMaxRank> steps{};
  auto* last = steps.data();
  for (int i = 0; i < view.rank(); ++i) {
    if (view.shape()[i] > 1) *last++ = {std::abs(view.strides()[i]), view.shape()[i]};
  }
  std::partial_sort(steps.data(), last, last);
  std::int64_t reach = 0;
  for (const auto& [stride, extent] : std::span(steps.data(), last)) {
    if (stride <= reach) return true;
    reach += stride * (extent - 1);
  }
  return false;
}

bool may_overlap(const TensorView& a, const TensorView& b) {
  if (a.element_count() == 0 || b.element_count() == 0) return false;
  const ByteRange first = footprint(a, 0);
  const ByteRange second = footprint(b, 0);
  if (first.begin + first.size <= second.begin || second.begin + second.size <= first.begin) return false;
  return !apart_modulo_a_stride(a, b) && !apart_modulo_a_stride(b, a);
}

}  // namespace ridgeline
