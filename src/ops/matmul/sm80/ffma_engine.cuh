// A warp's IEEE fp32 products on the ordinary cores.
#pragma once

#include "ops/matmul/sm80/operand_loaders.cuh"
#include "ops/matmul/sm80/warp_place.cuh"

namespace ridgeline::ops::matmul::sm80 {

// The lanes form 4 rows by 8 columns, and each holds a 4 x 4 block of every 16 x 32 accumulators. Neighbouring lanes
// make 2 x 2 squares, which lets a warp's 16-byte loads of either operand take half of the usual time.
__device__ __forceinline__ int ffma_lane_row() { return 4 * ((gpu::lane_index() % 2) + (gpu::lane_index() / 16 * 2)); }
__device__ __forceinline__ int ffma_lane_column() { return 4 * (gpu::lane_index() / 2 % 8); }

template <Tile kTile>
struct FfmaAccumulators {
  using Sum = float;
  static constexpr int kRows = kTile.warp_rows / 4;
  static constexpr int kColumns = kTile.warp_columns / 8;

  float values[kRows][kColumns] = {};

  // Vector stores would tie each sum to a register bank, which must be free to differ from its operand's.
  __device__ __forceinline__ void write_patch(int patch, volatile float* target) const {
    constexpr int kPitch = kTile.warp_columns + kPatchPadding;
    target += (ffma_lane_row() * kPitch) + ffma_lane_column();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#pragma unroll
      for (int j = 0; j < kColumns; ++j) target[(i * kPitch) + (32 * (j / 4)) + (j % 4)] = values[(4 * patch) + i][j];
    }
  }
};

template <Tile kTile, bool kAcrossA, bool kAcrossB>
class FfmaEngine {
  using Accumulators = FfmaAccumulators<kTile>;
  template <int kExtent, bool kAcross>
  using Loader = std::conditional_t<kAcross, LineLoader<kTile, kExtent, true>, ElementLoader<kTile, kExtent>>;

 public:
  using LoaderA = Loader<kTile.rows, kAcrossA>;
  using LoaderB = Loader<kTile.columns, kAcrossB>;
  static constexpr int kSlices = kTile.depth;

  struct Slice {
    float a[Accumulators::kRows];
    float b[Accumulators::kColumns];
  };

  __device__ __forceinline__ void read(Slice& slice, std::uint32_t a, int k) const {
    const std::uint32_t b = a + kTile.offset_of_b();
    read_runs<16>(slice.a, LoaderA::Layout::moved(a + a_offset_, k, 0));
    read_runs<32>(slice.b, LoaderB::Layout::moved(b + b_offset_, k, 0));
  }

  // Turning at the end of each line lets every instruction reuse an operand of the one before.
  static __device__ __forceinline__ void multiply(Accumulators& acc, const Slice& slice) {
#ifdef ROWS_OUTER
#pragma unroll
    for (int i = 0; i < Accumulators::kRows; ++i) {
#pragma unroll
      for (int step = 0; step < Accumulators::kColumns; ++step) {
        const int j = i % 2 == 0 ? step : Accumulators::kColumns - 1 - step;
        acc.values[i][j] = fmaf(slice.a[i], slice.b[j], acc.values[i][j]);
      }
    }
#else
#pragma unroll
    for (int j = 0; j < Accumulators::kColumns; ++j) {
#pragma unroll
      for (int step = 0; step < Accumulators::kRows; ++step) {
        const int i = j % 2 == 0 ? step : Accumulators::kRows - 1 - step;
        acc.values[i][j] = fmaf(slice.a[i], slice.b[j], acc.values[i][j]);
      }
    }
#endif
  }

 private:
  template <int kApart, int kCount>
  static __device__ __forceinline__ void read_runs(float (&values)[kCount], std::uint32_t address) {
#pragma unroll
    for (int i = 0; i < kCount; i += 4) {
      const float4 run = *static_cast<const float4*>(__cvta_shared_to_generic(address + (kApart * i)));
      values[i] = run.x;
      values[i + 1] = run.y;
      values[i + 2] = run.z;
      values[i + 3] = run.w;
    }
  }

  std::uint32_t a_offset_ = sizeof(float) * (WarpPlace<kTile>::row() + ffma_lane_row());
  std::uint32_t b_offset_ = sizeof(float) * (WarpPlace<kTile>::column() + ffma_lane_column());
};

}  // namespace ridgeline::ops::matmul::sm80
