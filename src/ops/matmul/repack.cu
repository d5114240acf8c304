#include "ops/matmul/repack.h"

#include <cstdlib>
#include <limits>

#include "kernel/early_work.cuh"
#include "kernel/launch_order.cuh"
#include "ops/matmul/operands.h"
#include "ridgeline/error.h"
#include "runtime/cuda/launch.h"
#include "runtime/divisor.h"

namespace ridgeline::ops::matmul {
namespace {

constexpr int kRows = 128;
constexpr int kLineBytes = 128;
constexpr int kWarps = 8;

// A block for each tile of an operand.
struct Copy {
  Operand source;
  Matrix target;
  Divisor k_tiles;
  Divisor row_tiles;
  Divisor inner_batches;
  int blocks;
};

// Both operands share a launch, since a small copy's time is all latency.
struct Parameters {
  Copy copies[2];
};

// Fills a tile of lines with zeros past the operand's ends. Lanes run along `fast`, the index with the shorter stride.
template <int kFast, int kSlow, int kAcross, class Element, class Store>
__device__ __forceinline__ void gather(const Element* corner, std::int64_t fast_stride, std::int64_t fast_left,
                                       std::int64_t slow_stride, std::int64_t slow_left, Store store) {
  constexpr int kDown = 32 * kWarps / kAcross;
  const int fast = static_cast<int>(threadIdx.x % kAcross);
  const int slow = static_cast<int>((threadIdx.y * (32 / kAcross)) + (threadIdx.x % 32 / kAcross));
  const int slow_count = static_cast<int>(min(slow_left, std::int64_t{kSlow}));
  Element values[kFast / kAcross][kSlow / kDown];
#pragma unroll
  for (int f = 0; f < kFast / kAcross; ++f) {
    const int count = fast + (kAcross * f) < fast_left ? slow_count - slow : 0;
    const Element* from = corner + ((fast + (kAcross * f)) * fast_stride) + (slow * slow_stride);
#pragma unroll
    for (int s = 0; s < kSlow / kDown; ++s, from += kDown * slow_stride) values[f][s] = kDown * s < count ? *from : 0;
  }
#pragma unroll
  for (int f = 0; f < kFast / kAcross; ++f) {
#pragma unroll
    for (int s = 0; s < kSlow / kDown; ++s) store(fast + (kAcross * f), slow + (kDown * s), values[f][s]);
  }
}

template <class Element>
__global__ void __launch_bounds__(32 * kWarps) matmul_repack(const __grid_constant__ Parameters parameters) {
  constexpr int kDepth = kLineBytes / sizeof(Element);
  constexpr int kSpareWords = ceil_div(sizeof(Element), 4);  // they spread a column over the banks
  __shared__ __align__(8) std::uint32_t lines[kRows][(kLineBytes / 4) + kSpareWords];
  const bool second = static_cast<int>(blockIdx.x) >= parameters.copies[0].blocks;
  const Copy& copy = parameters.copies[second ? 1 : 0];
  const Operand& source = copy.source;
  const Matrix& from = source.matrix;
  const auto [strip, k_tile] =
      copy.k_tiles.divide(static_cast<int>(blockIdx.x) - (second ? parameters.copies[0].blocks : 0));
  const auto [matrix, row_tile] = copy.row_tiles.divide(strip);
  const auto [outer, inner] = copy.inner_batches.divide(matrix);
  const std::int64_t row = std::int64_t{row_tile} * kRows;
  const std::int64_t k = std::int64_t{k_tile} * kDepth;
  const Element* corner = static_cast<const Element*>(from.data) + from.offset({outer, inner}, row, k);
  Element* to = static_cast<Element*>(copy.target.data) + copy.target.offset({outer, inner}, row + threadIdx.y, k);
  gpu::compute_now(corner, to);
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();

  const auto put = [&](int line, int at, Element value) { reinterpret_cast<Element*>(lines[line])[at] = value; };
  constexpr int kLanesAlongK = kDepth < 32 ? kDepth : 32;
  if (std::abs(from.column_stride) <= std::abs(from.row_stride)) {
    gather<kDepth, kRows, kLanesAlongK>(corner, from.column_stride, source.k - k, from.row_stride, source.extent - row,
                                        [&](int at, int line, Element value) { put(line, at, value); });
  } else {
    gather<kRows, kDepth, 32>(corner, from.row_stride, source.extent - row, from.column_stride, source.k - k, put);
  }
  __syncthreads();
  const auto rows = static_cast<unsigned>(min(source.extent - row, std::int64_t{kRows}));
  for (unsigned line = threadIdx.y; line < rows; line += kWarps, to += kWarps * copy.target.row_stride) {
    reinterpret_cast<std::uint32_t*>(to)[threadIdx.x] = lines[line][threadIdx.x];
  }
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

Copy copy_of(const Operand& operand, void* room) {
  const std::int64_t row_stride = copy_row_bytes(operand) / size_of(operand.matrix.dtype);
  const std::int64_t matrix_stride = operand.extent * row_stride;
  const std::int64_t k_tiles = copy_row_bytes(operand) / kLineBytes;
  const std::int64_t row_tiles = ceil_div(operand.extent, kRows);
  const std::int64_t blocks = k_tiles * row_tiles * operand.batch.count();
  if (blocks > std::numeric_limits<int>::max() / 2) throw OutOfMemory("matmul: an operand is too large to copy");
  return {.source = operand,
          .target = {.data = room,
                     .row_stride = row_stride,
                     .column_stride = 1,
                     .batch_stride = {operand.batch.outer > 1 ? operand.batch.inner * matrix_stride : 0,
                                      operand.batch.inner > 1 ? matrix_stride : 0},
                     .dtype = operand.matrix.dtype},
          .k_tiles = Divisor(static_cast<int>(k_tiles)),
          .row_tiles = Divisor(static_cast<int>(row_tiles)),
          .inner_batches = Divisor(static_cast<int>(operand.batch.inner)),
          .blocks = static_cast<int>(blocks)};
}

auto instance_for(DType dtype) {
  if (size_of(dtype) == 1) return &matmul_repack<std::uint8_t>;
  if (size_of(dtype) == 2) return &matmul_repack<std::uint16_t>;
  return size_of(dtype) == 4 ? &matmul_repack<std::uint32_t> : &matmul_repack<std::uint64_t>;
}

}  // namespace

std::int64_t repacked_bytes(const Problem& problem, Backend backend) {
  return copy_bytes(operand_a(problem), backend) + copy_bytes(operand_b(problem), backend);
}

Problem repack_operands(const Problem& problem, Backend backend, void* scratch, const Context& context) {
  Problem result = problem;
  if (scratch == nullptr) return result;
  const std::int64_t a_bytes = copy_bytes(operand_a(problem), backend);
  Parameters parameters{};
  auto& [a, b] = parameters.copies;
  if (a_bytes > 0) {
    a = copy_of(operand_a(problem), scratch);
    result.a = a.target;
  }
  if (copy_bytes(operand_b(problem), backend) > 0) {
    b = copy_of(operand_b(problem), static_cast<std::byte*>(scratch) + a_bytes);
    result.b = b.target.transposed();
  }
  gpu::launch(instance_for(problem.a.dtype), {static_cast<unsigned>(a.blocks + b.blocks), {32, kWarps}}, context,
              parameters);
  return result;
}

}  // namespace ridgeline::ops::matmul
