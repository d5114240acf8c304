// A block's last tile, stored by its threads in whole lines. The kernel then ends sooner than behind TMA's stores.
#pragma once

#include "kernel/vector_access.cuh"
#include "ops/matmul/sm90/room.cuh"

namespace ridgeline::ops::matmul::sm90 {

template <DType kDType, Tile kTile>
__device__ __forceinline__ void stage_whole_tile(Place<kTile> place, const Accumulators<kTile>& acc, Room<kTile> room) {
  Patch patches[kTile.patches()];
  acc.template pack<kDType, 0>(patches);
#pragma unroll
  for (int i = 0; i < kTile.patches(); ++i) place.store_patch(room.patch(i), patches[i]);
}

// For a 16-bit output whose rows are whole, aligned vectors. Each thread stores one of each patch.
template <Tile kTile>
__device__ __forceinline__ void store_last_tile(const Parameters& parameters, Place<kTile> place, const WorkTile& tile,
                                                const Accumulators<kTile>& acc) {
  const Matrix& out = parameters.out;
  const Room<kTile> room = own_part_of_pipeline(parameters, place);
  place.sync_consumer();  // the other warps may still be reading the pipeline
  out.dtype == DType::bf16 ? stage_whole_tile<DType::bf16>(place, acc, room)
                           : stage_whole_tile<DType::fp16>(place, acc, room);
  place.sync_consumer();

  const unsigned thread = gpu::fresh_thread_index() % gpu::kWarpgroupThreads;
  const auto line = static_cast<int>(thread / 8);
  const auto along = static_cast<int>(thread % 8 * 8);
  const int row = tile.row + line;
  const int column = tile.column + place.consumer_column() + along;
  auto* const corner =
      static_cast<std::uint16_t*>(out.data) + out.offset({tile.outer_batch, tile.inner_batch}, row, column);
#pragma unroll
  for (int i = 0; i < kTile.patches(); ++i) {
    constexpr int kPanelPatches = kTile.rows / kPatchRows;
    const int down = i % kPanelPatches * kPatchRows;
    const int right = i / kPanelPatches * kPanelColumns;
    const uint4 vector = *reinterpret_cast<const uint4*>(room.patch(i) + offset_in_patch(line, along));
    gpu::store_vector_if(row + down < parameters.m && column + right < parameters.n,
                         corner + (down * out.row_stride) + right, __builtin_bit_cast(gpu::Vector, vector));
  }
}

}  // namespace ridgeline::ops::matmul::sm90
