// The dense GEMM with an epilogue that is too long to hide between two tiles. A consumer rounds its tile into shared
// memory, and finishes a slice of rows in each of the next tile's steps, while it would only wait for the tensor cores.
//
// A consumer has only about 500 clocks of that a step, so each slice's loads are made a step before their use.
//
// A Pass says what becomes of the tile. kLanes threads share a row of a panel's 64 columns, and each has every
// kLanes-th vector.
//
//   columns()                        how many it has: the GEMM's, divided by kColumnsInOne
//   has_bias(), bias(tile, column)   what to add, before the rounding, in a column of the GEMM
//   prefetch(cell)                   asks L2 for what it will load, a few slices ahead
//   fetch(cell)                      starts those loads
//   finish(cell, vectors)            stores its results; the whole warp calls it
#pragma once

#include "ops/matmul/sm90/first_rows.cuh"
#include "ops/matmul/sm90/kernel.cuh"
#include "ops/matmul/sm90/sliced.h"

namespace ridgeline::ops::matmul::sm90 {

struct Cell {
  int row;
  int column;
  bool exists;
};

constexpr Tile sliced_tile(bool grouped) { return kTiles[grouped ? kWideSlicedTile : kSlicedTile]; }

// A consumer's outputs are two halves of 128 rows by 64 columns, one below the other. With kGrouped they are side by
// side, and a work tile's inner batch is where its rows end. Lines are the rows of one half and then of the other.
template <class T, class Pass, bool kGrouped>
class SlicedEpilogue {
 public:
  static constexpr Tile kTile = sliced_tile(kGrouped);
  struct Terms {};

  __device__ __forceinline__ SlicedEpilogue(const Parameters& parameters, const Pass& pass, Place<kTile> place)
      : parameters_(parameters), pass_(pass), place_(place) {}

  // The slices are spread evenly over the steps, but for the first two and the last.
  __device__ __forceinline__ void during(int step, int steps) {
    if (done_ < lines_ && std::int64_t{done_} * (steps - 3) <= std::int64_t{step - 2} * 2 * kHalfRows) finish_slice();
  }

  __device__ __forceinline__ void prepare(Terms& /*terms*/, bool /*is_last*/) {
    finish_tile();
    place_.sync_consumer();
  }

  __device__ __forceinline__ void write(const WorkTile& tile, Accumulators<kTile>& acc, const Terms& /*terms*/,
                                        bool is_last) {
    if (pass_.has_bias()) {
      const int column = tile.column + place_.column();
      float biases[2 * kTile.panels()];
#pragma unroll
      for (int j = 0; j < 2 * kTile.panels(); ++j) biases[j] = pass_.bias(tile, column + column_offset(j));
      acc.transform([&](float sum, int, int j) { return sum + biases[j]; });
    }
    Patch first_half[kHalfPatches];
    acc.template pack<kDType, 0>(first_half);
    stage(first_half);
    acc.template pack<kDType, kHalfPatches>(second_half_);

    row_ = tile.row + (thread() / Pass::kLanes);
    column_ = ((tile.column + place_.consumer_column()) / Pass::kColumnsInOne) + (8 * (thread() % Pass::kLanes));
    if constexpr (kGrouped) {
      lines_ = 2 * round_up(tile.inner_batch - tile.row, int{kSliceRows});
      end_ = tile.inner_batch;
    } else {
      lines_ = min(parameters_.m - tile.row, int{kTile.rows});
      end_ = column_ < pass_.columns() ? tile.row + lines_ : 0;
    }
    done_ = 0;
#pragma unroll
    for (int row = kSliceRows; row < kPrefetchedRows; row += kSliceRows) pass_.prefetch(cell(row));
    fetch();
    if (is_last) finish_tile();
  }

 private:
  static constexpr DType kDType = std::is_same_v<T, __half> ? DType::fp16 : DType::bf16;
  static constexpr int kHalfPatches = kTile.first_half_patches();
  static constexpr int kHalfRows = 128;
  static constexpr int kVectors = 8 / Pass::kLanes;
  static constexpr int kSliceRows = gpu::kWarpgroupThreads / Pass::kLanes;
  static constexpr int kPrefetchedRows = 64;
  static_assert(kHalfPatches * kPatchRows == kHalfRows);

  // Read afresh each time, or what follows from it would hold registers through the main loop.
  static __device__ __forceinline__ int thread() {
    unsigned index = 0;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
    return static_cast<int>(index % gpu::kWarpgroupThreads);
  }

  __device__ __forceinline__ std::byte* buffer() const {
    return gpu::dynamic_shared_memory() + parameters_.staging_offset + (place_.consumer * kHalfPatches * kPatchBytes);
  }

  __device__ __forceinline__ void stage(const Patch (&patches)[kHalfPatches]) const {
#pragma unroll
    for (int i = 0; i < kHalfPatches; ++i) place_.store_patch(buffer() + (i * kPatchBytes), patches[i]);
    place_.sync_consumer();
  }

  __device__ __forceinline__ int first_half_lines() const { return kGrouped ? lines_ / 2 : kHalfRows; }

  __device__ __forceinline__ Cell cell(int further = 0) const {
    if constexpr (kGrouped) {
      const bool is_second = done_ + further >= first_half_lines();
      const int row = row_ + further - (is_second ? first_half_lines() : 0);
      const int column = column_ + (is_second ? kPanelColumns / Pass::kColumnsInOne : 0);
      return {row, column, row < end_ && column < pass_.columns()};
    }
    return {row_ + further, column_, row_ + further < end_};
  }

  __device__ __forceinline__ void fetch() {
    if (done_ == first_half_lines()) {
      place_.sync_consumer();
      stage(second_half_);
    }
    const int skipped = kGrouped && done_ >= first_half_lines() ? first_half_lines() : 0;
    const int line = ((done_ - skipped) % kHalfRows) + (thread() / Pass::kLanes);
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const int column = 8 * ((thread() % Pass::kLanes) + (i * Pass::kLanes));
      vectors_[i] =
          __builtin_bit_cast(gpu::Vector, *reinterpret_cast<const uint4*>(buffer() + offset_in_patch(line, column)));
    }
    pass_.fetch(cell());
    pass_.prefetch(cell(kPrefetchedRows));
  }

  __device__ __forceinline__ void finish_slice() {
    pass_.finish(cell(), vectors_);
    done_ += kSliceRows;
    row_ += kSliceRows;
    fetch();
  }

  __device__ __forceinline__ void finish_tile() {
#pragma unroll 1
    while (done_ < lines_) finish_slice();
  }

  const Parameters& parameters_;
  Pass pass_;
  Place<kTile> place_;
  Patch second_half_[kHalfPatches];
  std::array<gpu::Vector, kVectors> vectors_;
  int row_ = 0;  // this thread's, in the next slice
  int column_ = 0;
  int end_ = 0;  // of its rows
  int lines_ = 0;
  int done_ = 0;
};

// a is k-major, and b as Pass::kMajor.
template <class T, class Pass, bool kGrouped = false>
struct SlicedGemm : DenseGemm<sliced_tile(kGrouped), Precisions::halves> {
  static constexpr Tile kTile = sliced_tile(kGrouped);
  static constexpr DType kDType = std::is_same_v<T, __half> ? DType::fp16 : DType::bf16;

  Pass pass;

  __device__ __forceinline__ SlicedEpilogue<T, Pass, kGrouped> epilogue(int consumer, int warp) const {
    return {this->parameters, pass, {consumer, warp}};
  }

  template <class... Hooks>
  __device__ __forceinline__ void multiply(Mainloop<false>& mainloop, Accumulators<kTile>& acc, const WorkTile& tile,
                                           Hooks... hooks) const {
    using Operands = FromShared<gpu::OperandFormat<kDType, Pass::kMajor>, gpu::OperandFormat<kDType>>;
    multiply_first_rows<kTile, kGrouped ? kTile.rows / 2 : kTile.rows>(
        mainloop, Operands{}, acc, tile.inner_batch - tile.row, tile.steps, hooks...);
  }
};

}  // namespace ridgeline::ops::matmul::sm90
