#include "ops/matmul/repack.h"

#include <cstdlib>

#include "cuda/common/launch_order.cuh"
#include "cuda/launch.h"
#include "ops/matmul/operands.h"
#include "ops/matmul/tile_grid.cuh"
#include "ridgeline/error.h"

namespace ridgeline::ops::matmul {
namespace {

constexpr int kRows = 128;
constexpr int kLineBytes = 128;
constexpr int kWarps = 8;

template <class Element>
using Grid = TileGrid<kRows, kLineBytes / sizeof(Element)>;

struct Parameters {
  Operand source;
  Matrix copy;
};

// Fills a tile of lines with zeros past the operand's ends. Lanes run along `fast`, the index with the shorter stride.
template <int kFast, int kSlow, class Element, class Store>
__device__ __forceinline__ void gather(const Element* corner, std::int64_t fast_stride, std::int64_t fast_left,
                                       std::int64_t slow_stride, std::int64_t slow_left, Store store) {
  const int lane = static_cast<int>(threadIdx.x);
  const int warp = static_cast<int>(threadIdx.y);
  const int slow_count = static_cast<int>(min(slow_left, std::int64_t{kSlow}));
  Element values[kFast / 32][kSlow / kWarps];
#pragma unroll
  for (int f = 0; f < kFast / 32; ++f) {
    const int count = lane + (32 * f) < fast_left ? slow_count - warp : 0;
    const Element* from = corner + ((lane + (32 * f)) * fast_stride) + (warp * slow_stride);
#pragma unroll
    for (int s = 0; s < kSlow / kWarps; ++s, from += kWarps * slow_stride)
      values[f][s] = kWarps * s < count ? *from : 0;
  }
#pragma unroll
  for (int f = 0; f < kFast / 32; ++f) {
#pragma unroll
    for (int s = 0; s < kSlow / kWarps; ++s) store(lane + (32 * f), warp + (kWarps * s), values[f][s]);
  }
}

template <class Element>
__global__ void __launch_bounds__(32 * kWarps) matmul_repack(const __grid_constant__ Parameters parameters) {
  constexpr int kDepth = kLineBytes / sizeof(Element);
  __shared__ std::uint32_t lines[kRows][(kLineBytes / 4) + 1];  // the spare word spreads a column over the banks
  const Operand& source = parameters.source;
  const Matrix& from = source.matrix;
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();
  Grid<Element>::for_each(
      source.batch.count(), source.extent, source.k, [&](std::int64_t index, std::int64_t row, std::int64_t k) {
        const Batch batch = source.batch.at(index);
        const Element* corner = static_cast<const Element*>(from.data) + from.offset(batch, row, k);
        const auto put = [&](int line, int at, Element value) { reinterpret_cast<Element*>(lines[line])[at] = value; };
        if (std::abs(from.column_stride) <= std::abs(from.row_stride)) {
          gather<kDepth, kRows>(corner, from.column_stride, source.k - k, from.row_stride, source.extent - row,
                                [&](int at, int line, Element value) { put(line, at, value); });
        } else {
          gather<kRows, kDepth>(corner, from.row_stride, source.extent - row, from.column_stride, source.k - k, put);
        }
        __syncthreads();
        Element* to = static_cast<Element*>(parameters.copy.data) + parameters.copy.offset(batch, row + threadIdx.y, k);
        const auto rows = static_cast<unsigned>(min(source.extent - row, std::int64_t{kRows}));
        for (unsigned line = threadIdx.y; line < rows; line += kWarps, to += kWarps * parameters.copy.row_stride) {
          reinterpret_cast<std::uint32_t*>(to)[threadIdx.x] = lines[line][threadIdx.x];
        }
        __syncthreads();
      });
}

// A copy's rows are whole lines.
std::int64_t copy_row_bytes(const Operand& operand) {
  return round_up(operand.k * size_of(operand.matrix.dtype), kLineBytes);
}

std::int64_t copy_bytes(const Operand& operand, Backend backend) {
  if (map_operand(operand, backend)) return 0;
  std::int64_t bytes = 0;
  if (__builtin_mul_overflow(operand.batch.count() * operand.extent, copy_row_bytes(operand), &bytes)) {
    throw OutOfMemory("matmul: the size of an operand's aligned copy overflows");
  }
  return bytes;
}

template <class Element>
void launch_repack(const Parameters& parameters, const Context& context) {
  const Operand& source = parameters.source;
  gpu::launch(matmul_repack<Element>,
              {Grid<Element>::covering(source.batch.count(), source.extent, source.k), {32, kWarps}}, context,
              parameters);
}

Matrix repack(const Operand& operand, void* room, const Context& context) {
  const std::int64_t row_stride = copy_row_bytes(operand) / size_of(operand.matrix.dtype);
  const std::int64_t matrix_stride = operand.extent * row_stride;
  const Matrix copy{.data = room,
                    .row_stride = row_stride,
                    .column_stride = 1,
                    .batch_stride = {operand.batch.outer > 1 ? operand.batch.inner * matrix_stride : 0,
                                     operand.batch.inner > 1 ? matrix_stride : 0},
                    .dtype = operand.matrix.dtype};
  (size_of(copy.dtype) == 1 ? launch_repack<std::uint8_t> : launch_repack<std::uint16_t>)({operand, copy}, context);
  return copy;
}

}  // namespace

std::int64_t repacked_bytes(const Problem& problem, Backend backend) {
  return copy_bytes(operand_a(problem), backend) + copy_bytes(operand_b(problem), backend);
}

Problem repack_operands(const Problem& problem, Backend backend, void* scratch, const Context& context) {
  Problem result = problem;
  if (scratch == nullptr) return result;
  const std::int64_t a_bytes = copy_bytes(operand_a(problem), backend);
  if (a_bytes > 0) result.a = repack(operand_a(problem), scratch, context);
  if (copy_bytes(operand_b(problem), backend) > 0) {
    result.b = repack(operand_b(problem), static_cast<std::byte*>(scratch) + a_bytes, context).transposed();
  }
  return result;
}

}  // namespace ridgeline::ops::matmul
