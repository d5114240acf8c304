// From the caller's views to the problems that kernels take.
#pragma once

#include <array>
#include <cstdint>

#include "ops/matmul/problem.h"

namespace ridgeline::ops::matmul {

// Throws InvalidArgument if the shapes, dtypes or options do not fit together. Does not look at memory.
void validate(const TensorView& out, const TensorView& a, const TensorView& b, const MatmulOptions& options,
              bool but_for_scales = false);

// A valid call with a non-empty output, as problems that differ only in their pointers. There is just one unless more
// than two batch dimensions remain after merging those that memory allows.
class Lowering {
 public:
  Lowering(const TensorView& out, const TensorView& a, const TensorView& b, const MatmulOptions& options);

  std::int64_t size() const;
  Problem operator[](std::int64_t index) const;

 private:
  static constexpr std::size_t kTensors = 6;

  // One dimension that all tensors are walked along.
  struct Axis {
    std::int64_t extent = 1;
    std::array<std::int64_t, kTensors> strides{};

    bool continues(const Axis& inner) const;
  };

  static std::array<Matrix*, kTensors> matrices_of(Problem& problem);
  void add_batch_axis(const Axis& axis);
  Axis take_innermost_axis();
  void fold_batch_into_rows();

  Problem first_;
  std::array<Axis, Dims::kMaxRank> axes_;  // outermost first
  std::size_t axis_count_ = 0;
};

}  // namespace ridgeline::ops::matmul
