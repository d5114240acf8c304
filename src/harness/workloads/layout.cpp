#include "harness/workloads/layout.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "ridgeline/error.h"
#include "runtime/text.h"

namespace ridgeline::workloads {

Dims strides_of(const Dims& shape, const Layout& layout) {
  if (!layout.strides.empty() || shape.empty()) return layout.strides;
  const bool exchange = layout.column_major && shape.size() > 1;
  Dims stored = shape;
  if (exchange) std::swap(stored[-1], stored[-2]);

  Dims strides = stored;
  std::int64_t stride = std::abs(layout.step);
  for (int i = -1; i >= -stored.size(); --i) {
    strides[i] = stride;
    if (__builtin_mul_overflow(stride, std::max<std::int64_t>(stored[i], 1), &stride) ||
        __builtin_add_overflow(stride, i == -1 ? layout.padding : layout.batch_padding, &stride)) {
      fail<InvalidArgument>("the size of a tensor of ", shape, " overflows");
    }
  }
  strides[-1] = layout.step;
  if (layout.reversed && shape.size() > 1) strides[-2] = -strides[-2];
  if (exchange) std::swap(strides[-1], strides[-2]);
  return strides;
}

std::ostream& operator<<(std::ostream& stream, const Layout& layout) {
  if (layout.strides.empty()) {
    stream << (layout.column_major ? "column-major" : "row-major");
  } else {
    stream << "strides " << concat(layout.strides);
  }
  if (layout.step != 1) stream << " step " << layout.step;
  if (layout.padding != 0) stream << " padding " << layout.padding;
  if (layout.batch_padding != 0) stream << " batch padding " << layout.batch_padding;
  if (layout.reversed) stream << " reversed";
  if (layout.misalignment != 0) stream << " misalignment " << layout.misalignment;
  return stream;
}

}  // namespace ridgeline::workloads
