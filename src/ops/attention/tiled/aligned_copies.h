#pragma once

#include <vector>

#include "ops/attention/problem.h"
#include "runtime/cuda/scratch.h"

namespace ridgeline::ops::attention {

// Stand-ins in scratch for the tensors that a kernel cannot address, such as the broadcast gradient of a sum. Kernels
// move whole vectors, so other dims are padded with zeros.
class AlignedCopies {
 public:
  using CanAddress = bool (*)(const Heads& tensor, const Extents& extents, bool packed);

  AlignedCopies(const Context& context, bool packed, CanAddress can_address)
      : context_(context), packed_(packed), can_address_(can_address) {}

  // These replace `tensor` if need be. An input is also converted to `dtype`.
  void for_input(Heads& tensor, const Extents& extents, DType dtype);
  void for_output(Heads& tensor, const Extents& extents);
  // All of a forward pass's, but for a paged cache, which is too large to copy.
  void for_forward(Problem& problem, DType dtype);

  void write_outputs_back() const;

  struct Copy {
    Heads from;
    Heads to;
    Extents extents;
  };

 private:
  const Context& context_;
  bool packed_;
  CanAddress can_address_;
  std::vector<gpu::Scratch> scratch_;
  std::vector<Copy> outputs_;
};

}  // namespace ridgeline::ops::attention
