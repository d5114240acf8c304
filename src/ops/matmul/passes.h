// The kernels round a GEMM's own: the repacking before it, and the adding of a split k after it.
#pragma once

#include <cstdint>

#include "ops/matmul/add_splits.h"
#include "ops/matmul/repack.h"
#include "runtime/cuda/scratch.h"

namespace ridgeline::ops::matmul {

// launch(GEMM) queues the GEMM's kernel. With no `copied_bytes`, the operands are read as they lie.
template <class Launch>
void run_passes(const Problem& problem, Backend backend, std::int64_t copied_bytes, int splits, const Context& context,
                const Launch& launch) {
  // All scratch is taken before the first launch, so that running out of it writes nothing.
  std::byte* parts = nullptr;
  std::byte* copies = nullptr;
  const std::int64_t part_bytes = splits > 1 ? split_stride(problem) * size_of(sum_dtype(problem)) : 0;
  const gpu::Scratch scratch(context, {{parts, splits * part_bytes}, {copies, copied_bytes}});
  Problem gemm = repack_operands(problem, backend, copies, context);
  if (splits > 1) {
    gemm.out = first_split(problem, parts);
    gemm.epilogue = {};
  }
  launch(gemm);
  if (splits > 1) add_splits(problem, gemm.out, splits, context);
}

}  // namespace ridgeline::ops::matmul
