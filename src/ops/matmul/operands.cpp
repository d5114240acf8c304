#include "ops/matmul/operands.h"

#include <cstdlib>

#include "runtime/elements.h"

namespace ridgeline::ops::matmul {
namespace {

Operand operand_of(const Matrix& matrix, std::int64_t extent, const Problem& problem, bool is_b) {
  return {matrix,
          extent,
          problem.k,
          {matrix.batch_stride.outer == 0 ? 1 : problem.batch.outer,
           matrix.batch_stride.inner == 0 ? 1 : problem.batch.inner},
          is_b};
}

std::optional<gpu::MappedTensor> map_rows(const Matrix& matrix, std::int64_t rows, std::int64_t columns, Batch batch) {
  const gpu::MappedTensor tensor{
      .data = matrix.data,
      .element_bytes = size_of(matrix.dtype),
      .extents = {columns, rows, batch.inner, batch.outer},
      .outer_strides = {matrix.row_stride, matrix.batch_stride.inner, matrix.batch_stride.outer}};
  if ((columns > 1 && matrix.column_stride != 1) || !gpu::is_mappable(tensor)) return std::nullopt;
  return tensor;
}

}  // namespace

Problem with_row_major_output(const Problem& problem) {
  const bool column_major =
      problem.m > 1 && problem.n > 1 && std::abs(problem.out.row_stride) < std::abs(problem.out.column_stride);
  return column_major ? problem.transposed() : problem;
}

Operand operand_a(const Problem& problem) { return operand_of(problem.a, problem.m, problem, false); }
Operand operand_b(const Problem& problem) { return operand_of(problem.b.transposed(), problem.n, problem, true); }

std::optional<MappedOperand> map_operand(const Operand& operand, Backend backend) {
  if (const auto tensor = map_rows(operand.matrix, operand.extent, operand.k, operand.batch)) {
    return MappedOperand{*tensor, /*k_major=*/true};
  }
  // wgmma and ldmatrix transpose only 16-bit operands, but plain loads can feed wider ones to mma.sync, and b to wgmma.
  const int bytes = size_of(operand.matrix.dtype);
  if (bytes == 1 || (bytes > 2 && backend == Backend::sm90 && !operand.is_b)) return std::nullopt;
  if (const auto tensor = map_rows(operand.matrix.transposed(), operand.k, operand.extent, operand.batch)) {
    return MappedOperand{*tensor, /*k_major=*/false};
  }
  return std::nullopt;
}

bool is_output_in_runs(const Problem& problem, int run) {
  const Matrix& out = problem.out;
  const std::int64_t first = reinterpret_cast<std::intptr_t>(out.data) / size_of(out.dtype);
  return out.column_stride == 1 &&
         (first | problem.n | out.row_stride | out.batch_stride.outer | out.batch_stride.inner) % run == 0;
}

std::optional<gpu::MappedTensor> map_output(const Problem& problem) {
  // Only whole 16-byte pieces, so that no store can touch what lies just past the end of a row.
  if (!is_half(problem.out.dtype) || problem.n % 8 != 0) return std::nullopt;
  auto tensor = map_rows(problem.out, problem.m, problem.n, problem.batch);
  if (tensor && problem.adds) tensor->summed_as = problem.out.dtype;
  return tensor;
}

}  // namespace ridgeline::ops::matmul
