// How the tiled kernels see a problem's matrices. TMA and cp.async both need lines that start on 16 bytes.
#pragma once

#include <optional>

#include "ops/matmul/problem.h"
#include "runtime/cuda/tensor_map.h"

namespace ridgeline::ops::matmul {

// Kernels store along rows, so a column-major output is computed as its transpose.
Problem with_row_major_output(const Problem& problem);

// a, or b transposed: `extent` rows of k values.
struct Operand {
  Matrix matrix;
  std::int64_t extent;
  std::int64_t k;
  Batch batch;  // 1 where it is broadcast
  bool is_b;
};

Operand operand_a(const Problem& problem);
Operand operand_b(const Problem& problem);

struct MappedOperand {
  gpu::MappedTensor tensor;
  bool k_major;
};

// Empty if the operand must be repacked first.
std::optional<MappedOperand> map_operand(const Operand& operand, Backend backend);

// Whether its rows are whole, aligned runs of that many elements, a power of two.
bool is_output_in_runs(const Problem& problem, int run);

// Empty if the kernel's threads must store the output.
std::optional<gpu::MappedTensor> map_output(const Problem& problem);

// Whether a K-major operand is too large for L2 to keep, and is read once, or by blocks that run side by side.
inline bool is_streamed(double bytes, std::int64_t other_extent) { return other_extent <= 256 && bytes >= 1 << 24; }

}  // namespace ridgeline::ops::matmul
