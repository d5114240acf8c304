// Sends a consumer's 16-bit results out through shared memory, without waiting for them to leave.
#pragma once

#include "ops/matmul/sm90/block.cuh"
#include "ops/matmul/sm90/room.cuh"

namespace ridgeline::ops::matmul::sm90 {

// A tile goes in two halves, so that the first is leaving while the second is converted.
template <Tile kTile>
class StagedWriter {
  using Room = sm90::Room<kTile>;

 public:
  __device__ __forceinline__ StagedWriter(const Parameters& parameters, Place<kTile> place)
      : parameters_(parameters), place_(place) {}

  // Waits until what was last put in the buffer has left.
  __device__ __forceinline__ void claim_buffer() const {
    gpu::wait_until_stores_read();
    place_.sync_consumer();
  }

  // Claim the buffer first, unless this is the block's last tile.
  template <DType kDType>
  __device__ __forceinline__ void write(const WorkTile& tile, const Accumulators<kTile>& acc, bool is_last) {
    tile_ = tile;
    Room room = is_last ? own_part_of_pipeline(parameters_, place_) : buffer();
    Patch first_half[kFirstHalf];
    acc.template pack<kDType, 0>(first_half);
    if (is_last) place_.sync_consumer();  // the other warps may still be reading the pipeline
    send<0>(first_half, room);

    if constexpr (kSecondHalf > 0) {
      acc.template pack<kDType, kFirstHalf>(second_half_);
      if (kTile.holds_half && !is_last) {
        holding_ = parameters_.out_mapped;
        if (holding_) return;
        claim_buffer();
        room = buffer_for_held_half();
      }
      send<kFirstHalf>(second_half_, room);
    }
  }

  // Sends the half that write() held back, if any.
  __device__ __forceinline__ void send_held_half() {
    if constexpr (kTile.holds_half) {
      if (!holding_) return;
      holding_ = false;
      claim_buffer();
      stage<kFirstHalf>(second_half_, buffer_for_held_half());
      store_by_tma<kFirstHalf, kSecondHalf>(buffer_for_held_half());
    }
  }

 private:
  static constexpr int kFirstHalf = kTile.first_half_patches();
  static constexpr int kSecondHalf = kTile.patches() - kFirstHalf;
  static constexpr int kPanelPatches = kTile.rows / kPatchRows;

  __device__ __forceinline__ Room buffer() const {
    return {gpu::dynamic_shared_memory() + parameters_.staging_offset +
            (place_.consumer * kTile.staged_patches() * kPatchBytes)};
  }

  __device__ __forceinline__ Room buffer_for_held_half() const { return {buffer().start - (kFirstHalf * kPatchBytes)}; }

  template <int kFirst, int kCount>
  __device__ __forceinline__ void send(const Patch (&patches)[kCount], Room room) const {
    stage<kFirst>(patches, room);
    if (parameters_.out_mapped) [[likely]] {
      store_by_tma<kFirst, kCount>(room);
    } else {
      store_by_threads<kFirst, kCount>(room);
    }
  }

  // Afterwards each warp stores every fourth patch.
  template <int kFirst, int kCount>
  __device__ __forceinline__ void stage(const Patch (&patches)[kCount], Room room) const {
    if (parameters_.out_across) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) place_.store_patch_across(room.patch(kFirst + i), patches[i]);
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) place_.store_patch(room.patch(kFirst + i), patches[i]);
    }
    gpu::publish_shared_writes();
    place_.sync_consumer();
  }

  __device__ __forceinline__ int row_of(unsigned patch) const {
    return tile_.row + static_cast<int>((kTile.panels() == 1 ? patch : patch % kPanelPatches) * kPatchRows);
  }

  __device__ __forceinline__ int column_of(unsigned patch) const {
    return tile_.column + place_.consumer_column() +
           static_cast<int>(kTile.panels() == 1 ? 0 : patch / kPanelPatches * kPanelColumns);
  }

  template <int kFirst, int kCount>
  __device__ __forceinline__ void store_by_tma(Room room) const {
    if (gpu::elect_one()) {
#pragma unroll
      for (int i = 0; i < kCount; i += gpu::kWarpgroupWarps) {
        if (i + gpu::kWarpgroupWarps > kCount && i + place_.warp >= kCount) break;
        const unsigned patch = kFirst + i + place_.warp;
        const int row = row_of(patch);
        const int column = column_of(patch);
        const bool across = parameters_.out_across;
        const int at[] = {across ? row : column, across ? column : row, tile_.inner_batch, tile_.outer_batch};
        if (kTile.can_add() && parameters_.adds) [[unlikely]] {
          gpu::add_box(parameters_.maps[2], at, room.patch(patch));
        } else {
          gpu::store_box(parameters_.maps[2], at, room.patch(patch));
        }
      }
      gpu::commit_stores();
    }
    __syncwarp();
  }

  template <int kFirst, int kCount>
  __device__ __forceinline__ void store_by_threads(Room room) const {
    const Matrix& out = parameters_.out;
    const int lane = gpu::lane_index();
#pragma unroll 1
    for (int patch = kFirst + place_.warp; patch < kFirst + kCount; patch += gpu::kWarpgroupWarps) {
      const int column = column_of(patch) + lane;
      const int lines = min(kPatchRows, parameters_.m - row_of(patch));
      auto* target = static_cast<std::uint16_t*>(out.data) +
                     out.offset({tile_.outer_batch, tile_.inner_batch}, row_of(patch), column);
      if (parameters_.out_in_pairs) {
#pragma unroll 1
        for (int line = 0; line < lines; ++line, target += out.row_stride) {
          const auto pair =
              *reinterpret_cast<const std::uint32_t*>(room.patch(patch) + offset_in_patch(line, 2 * lane));
          if (column + lane < parameters_.n) *reinterpret_cast<std::uint32_t*>(target + lane) = pair;
        }
        continue;
      }
#pragma unroll 1
      for (int line = 0; line < lines; ++line, target += out.row_stride) {
        const auto left = *reinterpret_cast<const std::uint16_t*>(room.patch(patch) + offset_in_patch(line, lane));
        const auto right =
            *reinterpret_cast<const std::uint16_t*>(room.patch(patch) + offset_in_patch(line, lane + 32));
        if (column < parameters_.n) target[0] = left;
        if (column + 32 < parameters_.n) target[32 * out.column_stride] = right;
      }
    }
  }

  const Parameters& parameters_;
  Place<kTile> place_;
  WorkTile tile_;
  Patch second_half_[kSecondHalf > 0 ? kSecondHalf : 1];
  bool holding_ = false;
};

}  // namespace ridgeline::ops::matmul::sm90
