// Block-scaled fp8 on mma.sync, which takes it as it is on Ada, and widens it in registers elsewhere.
#include "kernel/gemm/gemv/operands.cuh"
#include "kernel/gemm/sm80/mainloop.cuh"
#include "kernel/launch_order.cuh"
#include "kernel/tile/shared_tile.cuh"
#include "ops/linear/block_scaled.h"
#include "ops/matmul/add_splits.h"
#include "runtime/cuda/launch.h"
#include "runtime/cuda/scratch.h"

namespace ridgeline::ops::linear {
namespace {

// A tile is kBlock square, and a warp has 32 rows and 64 columns of it.
constexpr int kThreads = 256;
constexpr int kStages = 3;
constexpr int kStrips = 2;
constexpr int kWarpColumns = 64;
constexpr int kBandTiles = 8;  // of rows, which go along the weight together
using Lines = gpu::SharedTile<kBlock, kBlock>;
using Accumulators = gpu::Fragment<kWarpColumns>[kStrips];

struct Parameters {
  matmul::Matrix x, weight, x_scales, weight_scales;
  matmul::Matrix out;  // in 16 bits, or else sums; either way its rows are whole pairs
  matmul::Matrix bias;
  int m, n, k;
};

struct Producer {
  static constexpr int kParts = 1;
  static constexpr int kFilledStages = 0;

  const Parameters& parameters;
  int row;
  int column;
  int k = 0;

  __device__ __forceinline__ void copy(std::uint32_t stage, int /*part*/) {
    const auto copy_rows = [&](Lines to, const matmul::Matrix& from, int first, int rows) {
      to.copy_from<kThreads>(static_cast<const std::byte*>(from.data) + (first * from.row_stride) + k, from.row_stride,
                             rows - first, parameters.k - k);
    };
    if (k < parameters.k) {
      copy_rows({stage}, parameters.x, row, parameters.m);
      copy_rows({stage + Lines::kBytes}, parameters.weight, column, parameters.n);
    }
    gpu::commit_copies();
    k += kBlock;
  }
};

// The thread's first result is at that row and column.
__device__ __forceinline__ void write(const Parameters& parameters, const Accumulators& acc, int row, int column) {
  const matmul::Matrix& bias = parameters.bias;
  const matmul::Matrix& out = parameters.out;
#pragma unroll
  for (int i = 0; i < kWarpColumns / 8; ++i, column += 8) {
    gemm::Pending terms[2];
#pragma unroll
    for (int j = 0; j < 2; ++j)
      terms[j].load_if(bias.data != nullptr && column + j < parameters.n, bias.data, bias.dtype,
                       (column + j) * bias.column_stride);
#pragma unroll
    for (int j = 0; j < 2 * kStrips; ++j) {
      if (row + (8 * j) >= parameters.m || column >= parameters.n) continue;
      const float* const sums = &acc[j / 2].values[(4 * i) + (2 * (j % 2))];
      const float2 pair{sums[0] + terms[0].as(bias.dtype), sums[1] + terms[1].as(bias.dtype)};
      const std::int64_t at = (((row + (8 * j)) * out.row_stride) + column) / 2;
      if (out.dtype == DType::fp32) {
        static_cast<float2*>(out.data)[at] = pair;
      } else {
        static_cast<std::uint32_t*>(out.data)[at] = out.dtype == DType::fp16
                                                        ? gpu::pack_pair<DType::fp16>(pair.x, pair.y)
                                                        : gpu::pack_pair<DType::bf16>(pair.x, pair.y);
      }
    }
  }
}

__global__ void __launch_bounds__(kThreads, 1) linear_block_scaled_sm80(const __grid_constant__ Parameters parameters) {
  const int across = ceil_div(parameters.n, kBlock);
  const int band = static_cast<int>(blockIdx.x) / (kBandTiles * across) * kBandTiles;
  const int own = static_cast<int>(blockIdx.x) - (band * across);
  const int down = min(kBandTiles, ceil_div(parameters.m, kBlock) - band);
  Producer producer{parameters, (band + (own % down)) * kBlock, own / down * kBlock};
  const int warp = gpu::warp_index();
  const int row = producer.row + (warp / 2 * kStrips * gpu::kPatchRows) + (gpu::lane_index() / 4);
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();

  Accumulators acc = {};
  int step = 0;
  gemm::run_mainloop<kStages, 2 * Lines::kBytes>(
      producer, gemm::WholeStage{}, ceil_div(parameters.k, kBlock), [&](std::uint32_t stage, bool) {
        const auto scale_of = [&](const matmul::Matrix& scales, int at) {
          return static_cast<const float*>(scales.data)[scales.offset({0, 0}, at, step)];
        };
        const float of_weight = scale_of(parameters.weight_scales, producer.column / kBlock);
        float of_rows[2 * kStrips];
#pragma unroll
        for (int j = 0; j < 2 * kStrips; ++j)
          of_rows[j] = scale_of(parameters.x_scales, min(row + (8 * j), parameters.m - 1));
        Accumulators part = {};
        gpu::multiply_patches<DType::e4m3, kBlock / gpu::kPatchBytes, DType::e4m3, kWarpColumns, /*kFastSums=*/true>(
            part, [&](int strip, int depth) { return Lines{stage}.left((warp / 2 * kStrips) + strip, depth); },
            [&](int patch, int depth) {
              return Lines{stage + Lines::kBytes}.right((warp % 2 * kWarpColumns / gpu::kPatchRows) + patch, depth);
            });
#pragma unroll
        for (int i = 0; i < kStrips * kWarpColumns / 2; ++i) {
          const int strip = i / (kWarpColumns / 2);
          const int at = i % (kWarpColumns / 2);
          acc[strip].values[at] += part[strip].values[at] * (of_rows[(2 * strip) + (at / 2 % 2)] * of_weight);
        }
        ++step;
      });
  write(parameters, acc, row, producer.column + (warp % 2 * kWarpColumns) + (2 * (gpu::lane_index() % 4)));
}

}  // namespace

void run_sm80_block_scaled(const Problem& problem, const Call& call) {
  const matmul::Problem gemm = gemm_of(problem);
  const bool is_direct = finishes(gemm);
  float* sums = nullptr;
  const gpu::Scratch scratch(call.context, {{sums, is_direct ? 0 : split_stride(gemm)}});
  const Parameters parameters{.x = matmul::matrix_of(problem.x),
                              .weight = matmul::matrix_of(problem.fp8()->values),
                              .x_scales = matmul::matrix_of(problem.x_scales.value()),
                              .weight_scales = matmul::matrix_of(problem.fp8()->scales),
                              .out = is_direct ? gemm.out : first_split(gemm, sums),
                              .bias = is_direct ? gemm.epilogue.bias : matmul::Matrix{},
                              .m = static_cast<int>(gemm.m),
                              .n = static_cast<int>(gemm.n),
                              .k = static_cast<int>(gemm.k)};
  const auto tiles = static_cast<unsigned>(ceil_div(gemm.m, kBlock) * ceil_div(gemm.n, kBlock));
  gpu::launch(linear_block_scaled_sm80, {tiles, kThreads, kStages * 2 * Lines::kBytes}, call.context, parameters);
  if (!is_direct) add_splits(gemm, parameters.out, 1, call.context);
}

}  // namespace ridgeline::ops::linear
