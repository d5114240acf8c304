// The producer warpgroup: a warp each for a, b, the scales and the bias.
#pragma once

#include "kernel/arch/sm90/tma_hints.cuh"
#include "kernel/vector_access.cuh"
#include "ops/matmul/sm90/block.cuh"
#include "runtime/elements.h"

namespace ridgeline::ops::matmul::sm90 {

// One warp of each block calls this. A hint needs no wait for the previous kernel, nor a tensor map.
__device__ __forceinline__ void prefetch(const Prefetch& wanted) {
  const auto step = static_cast<int>(gridDim.x * gpu::kWarpThreads);
#pragma unroll 1
  for (auto i = static_cast<int>(blockIdx.x * gpu::kWarpThreads) + gpu::lane_index(); i < wanted.lines; i += step) {
    const auto [row, line] = wanted.lines_of_row.divide(i);
    gpu::prefetch_to_l2_if(true, wanted.data + (row * wanted.row_stride) + (line * kLineBytes));
  }
  __syncwarp();
}

// One warp streams operand 0 (a) or 1 (b) into the pipeline. A step of a small tile lasts as long as a few branches, so
// every choice is made outside the loop over k.
template <Tile kTile, Precisions kPrecisions, int kOperand, class Scheduler>
class OperandLoader {
 public:
  __device__ __forceinline__ explicit OperandLoader(const Parameters& parameters)
      : parameters_(parameters), loads_(parameters.operands[kOperand]), producer_(stages_of<kTile>(parameters)) {}

  __device__ __forceinline__ void run(Scheduler& scheduler) {
    producer_.run(scheduler, [&](const WorkTile& tile, bool /*is_last*/) {
      if (loads_.k_major) {
        load_tile</*kKMajor=*/true>(tile);
      } else if (kMayBeWide && parameters_.math == Math::tf32) {
        load_tile</*kKMajor=*/false, kMayBeWide ? kBoxSide / 2 : kBoxSide>(tile);
      } else {
        load_tile</*kKMajor=*/false>(tile);
      }
    });
  }

 private:
  static constexpr bool kMayBeWide = kPrecisions == Precisions::extra && kOperand == 1;

  template <bool kKMajor, int kSide = kBoxSide>
  __device__ __forceinline__ void load_tile(const WorkTile& tile) {
    const CUtensorMap& map = parameters_.maps[kOperand];
    const std::uint64_t policy = gpu::eviction_policy(loads_.is_streamed);
    const auto to_self = [&](std::byte* target, const int (&at)[4], gpu::Barrier& full) {
      gpu::load_box(target, map, at, full, policy);
    };
    if (loads_.sharers.count == 1) {
      load_steps<kKMajor, kSide, 1>(tile, 0, to_self);
    } else if (tile.shares) {
      const auto blocks = static_cast<std::uint16_t>(loads_.sharers.of(gpu::rank_in_cluster()));
      const auto to_all = [&](std::byte* target, const int (&at)[4], gpu::Barrier& full) {
        gpu::multicast_box(target, map, at, full, blocks, policy);
      };
      load_steps<kKMajor, kSide, 1>(tile, loads_.sharers.part_of(gpu::rank_in_cluster()), to_all);
    } else {  // a pair that was left over
      load_steps<kKMajor, kSide, 2>(tile, 0, to_self);
    }
  }

  template <bool kKMajor, int kSide, int kParts, class Load>
  __device__ __forceinline__ void load_steps(const WorkTile& tile, int first_part, Load load) {
    constexpr int kBoxes = kKMajor ? 1 : ceil_div(kOperand == 0 ? kTile.rows : kTile.columns, kSide);
    const int start = (kOperand == 0 ? tile.row : tile.column) + (first_part * loads_.part_extent);
    const int inner_batch = tile.inner_batch & loads_.inner_batch_mask;
    const int outer_batch = tile.outer_batch & loads_.outer_batch_mask;
    const int first_k =
        (tile.first_step * (Scheduler::kStartsAtAnyK ? 1 : loads_.step_depth)) + (first_part * loads_.part_depth);
    const unsigned offset = loads_.stage_offset + (first_part * loads_.part_bytes);
    producer_.fill(first_k, loads_.step_depth, tile.steps, loads_.stage_bytes,
                   [&](std::byte* stage, int k, gpu::Barrier& full) {
#pragma unroll
                     for (int i = 0; i < kParts * kBoxes; ++i) {
                       const int part = i / kBoxes;
                       const int box = i % kBoxes;
                       const int line = kKMajor ? start + (part * loads_.part_extent) : k + (part * loads_.part_depth);
                       load(stage + offset + (part * loads_.part_bytes) + (box * kSide * kLineBytes),
                            {kKMajor ? k : start + (box * kSide), line, inner_batch, outer_batch}, full);
                     }
                   });
  }

  const Parameters& parameters_;
  const OperandLoads& loads_;
  Producer producer_;
};

// A warp's share of kCount consecutive values of a scale or bias. All are loaded before any is used.
template <int kCount>
class VectorPiece {
 public:
  // Values past `extent` repeat the last one.
  template <class Element>
  __device__ __forceinline__ void load(const Matrix& vector, const WorkTile& tile, int start, int extent) {
    const Element* data =
        static_cast<const Element*>(vector.data) + vector.offset({tile.outer_batch, tile.inner_batch}, 0, 0);
    const std::int64_t stride = vector.row_stride + vector.column_stride;  // one of them is zero
#pragma unroll
    for (int i = 0; i < kPerLane; ++i)
      values_[i] = static_cast<float>(data[min(start + position(i), extent - 1) * stride]);
  }

  __device__ __forceinline__ void fill(float value) {
#pragma unroll
    for (float& slot : values_) slot = value;
  }

  __device__ __forceinline__ float first() const { return values_[0]; }

  __device__ __forceinline__ void store(float (&target)[kCount], float factor = 1) const {
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      if (position(i) < kCount) target[position(i)] = values_[i] * factor;
    }
  }

 private:
  static constexpr int kPerLane = ceil_div(kCount, gpu::kWarpThreads);
  static __device__ __forceinline__ int position(int i) { return (i * gpu::kWarpThreads) + gpu::lane_index(); }

  float values_[kPerLane];
};

template <Tile kTile>
__device__ __forceinline__ void load_scales(const Parameters& parameters, const WorkTile& tile,
                                            Bookkeeping<kTile>& shared) {
  const Epilogue& epilogue = parameters.epilogue;
  VectorPiece<kTile.rows> rows;
  VectorPiece<kTile.columns> columns;
  rows.fill(1);
  columns.fill(1);
  if (epilogue.row_scale.data != nullptr) rows.template load<float>(epilogue.row_scale, tile, tile.row, parameters.m);
  if (epilogue.column_scale.data != nullptr) {
    columns.template load<float>(epilogue.column_scale, tile, tile.column, parameters.n);
  }
  rows.store(shared.row_scale);
  columns.store(shared.column_scale, epilogue.row_scale.row_stride == 0 ? rows.first() : 1);
}

template <Tile kTile>
__device__ __forceinline__ void load_bias(const Parameters& parameters, const WorkTile& tile,
                                          Bookkeeping<kTile>& shared) {
  const Matrix& bias = parameters.epilogue.bias;
  const int start = bias.row_stride != 0 ? tile.row : tile.column;
  const int extent = bias.row_stride != 0 ? parameters.m : parameters.n;
  VectorPiece<sizeof(shared.bias) / sizeof(float)> piece;
  if (bias.data == nullptr) {
    piece.fill(0);
  } else if (bias.dtype == DType::fp32) {
    piece.template load<float>(bias, tile, start, extent);
  } else if (bias.dtype == DType::fp16) {
    piece.template load<__half>(bias, tile, start, extent);
  } else {
    piece.template load<__nv_bfloat16>(bias, tile, start, extent);
  }
  piece.store(shared.bias);
}

// Two warps fetch each tile's vectors during its main loop, so that the consumers never wait for global memory.
template <Tile kTile, bool kScales, class Scheduler>
__device__ __forceinline__ void load_vectors(const Parameters& parameters, Scheduler& scheduler) {
  Bookkeeping<kTile>& shared = bookkeeping<kTile>(parameters);
  gpu::PipelineWriter pipeline(&shared.vectors, 1);
  scheduler.for_each([&](const WorkTile& tile, bool /*is_last*/) {
    gpu::Barrier& full = pipeline.wait_empty();
    if constexpr (kScales) {
      load_scales<kTile>(parameters, tile, shared);
    } else {
      load_bias<kTile>(parameters, tile, shared);
    }
    full.arrive();
    pipeline.advance();
  });
}

}  // namespace ridgeline::ops::matmul::sm90
