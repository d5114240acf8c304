// The kernels round a product's own: the repacking before it, and the adding of a split k after it.
#pragma once

#include <cstdint>

#include "ops/matmul/add_splits.h"
#include "ops/matmul/repack.h"
#include "runtime/cuda/scratch.h"

namespace ridgeline::ops::matmul {

// launch(product) queues the product's kernel. With no `copied_bytes`, the operands are read as they lie.
template <class Launch>
void run_passes(const Problem& problem, Backend backend, std::int64_t copied_bytes, int splits, const Context& context,
                const Launch& launch) {
  // All scratch is taken before the first launch, so that running out of it writes nothing.
  const gpu::Scratch parts(context, splits > 1 ? splits * split_stride(problem) * size_of(sum_dtype(problem)) : 0);
  const gpu::Scratch copies(context, copied_bytes);

  Problem product = repack_operands(problem, backend, copies.data(), context);
  if (splits > 1) {
    product.out = first_split(problem, parts.data());
    product.epilogue = {};
  }
  launch(product);
  if (splits > 1) add_splits(problem, product.out, splits, context);
}

}  // namespace ridgeline::ops::matmul
