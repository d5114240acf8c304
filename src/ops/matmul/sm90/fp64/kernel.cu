// A block computes one tile. One warp fills the pipeline, and eight multiply and store as the sm80 kernel's do.
#include "kernel/arch/sm90/cluster.cuh"
#include "kernel/arch/sm90/tma.cuh"
#include "kernel/gemm/sm90/mainloop.cuh"
#include "kernel/launch_order.cuh"
#include "ops/matmul/sm80/mma_engine.cuh"
#include "ops/matmul/sm80/output.cuh"
#include "ops/matmul/sm90/fp64/launch.h"
#include "ops/matmul/sm90/fp64/layout.h"

namespace ridgeline::ops::matmul::fp64 {
namespace {

constexpr int kOffsetOfB = kTile.operand_bytes(kTile.rows);
constexpr int kStageBytes = kTile.stage_bytes();
constexpr int kStages = kTile.stages;
constexpr int kWarps = kTile.warps();
constexpr int kDepth = kTile.depth;
constexpr unsigned kBothBlocks = 0b11;
static_assert(kQuarter.warps() == kWarps && kQuarter.depth == kDepth);

template <sm80::Tile kShape>
__device__ __forceinline__ WorkTile work_tile_of_block(const Parameters& parameters) {
  constexpr bool kWhole = kShape.rows == kTile.rows;
  const int block = gpu::fresh_block_index();
  const int quarter = block - parameters.whole_tiles;
  const int tile = kWhole ? block : parameters.whole_tiles + (quarter / 4);
  WorkTile work_tile =
      parameters.tiled.schedule.work_tile(parameters.paired ? tile / 2 : tile, parameters.paired ? tile % 2 : 0);
  work_tile.shares = kWhole && parameters.paired && work_tile.shares;
  if constexpr (!kWhole) {
    work_tile.row += quarter / 2 % 2 * kShape.rows;
    work_tile.column += quarter % 2 * kShape.columns;
  }
  return work_tile;
}

// Of an operand that the pair shares, each block loads one half for both.
template <bool kAcross, int kExtent>
__device__ __forceinline__ void load(std::byte* target, const Loads& loads, const WorkTile& work_tile, bool shared,
                                     int start, int k, gpu::Barrier& full) {
  const int inner = work_tile.inner_batch & loads.inner_batch_mask;
  const int outer = work_tile.outer_batch & loads.outer_batch_mask;
  const int first = shared ? gpu::rank_in_cluster() * (kExtent / 2) : 0;
  const int end = shared ? first + (kExtent / 2) : kExtent;
#pragma unroll 1
  for (int row = first; row < end; row += kAcross ? kDepth : kQuarter.rows) {
    std::byte* const box = target + (row * kDepth * sizeof(double));
    const int at[] = {kAcross ? start + row : k, kAcross ? k : start + row, inner, outer};
    if (shared) {
      gpu::multicast_box(box, loads.map, at, full, kBothBlocks);
    } else {
      gpu::load_box(box, loads.map, at, full);
    }
  }
}

template <sm80::Tile kShape, bool kAcrossA, bool kAcrossB>
__device__ __forceinline__ void produce(const Parameters& parameters, gpu::SlotBarriers* barriers) {
  const WorkTile work_tile = work_tile_of_block<kShape>(parameters);
  Producer producer({barriers, kStages, kStageBytes});
  producer.fill(0, kDepth, work_tile.steps, kShape.stage_bytes(), [&](std::byte* stage, int k, gpu::Barrier& full) {
    load<kAcrossA, kShape.rows>(stage, parameters.a, work_tile, work_tile.shares && kPair.a == 2, work_tile.row, k,
                                full);
    load<kAcrossB, kShape.columns>(stage + kOffsetOfB, parameters.b, work_tile, work_tile.shares && kPair.b == 2,
                                   work_tile.column, k, full);
  });
  producer.drain();
}

template <bool kAcross>
class Reader {
 public:
  __device__ __forceinline__ explicit Reader(int first_row)
      : first_(offset_of(kAcross, first_row + (gpu::lane_index() / 4), k_of(gpu::lane_index(), 0))) {}

  // From `rows` further on, a multiple of 8. The swizzle is linear in the bits, so the distance is a constant.
  __device__ __forceinline__ double read(unsigned operand, int rows, int index) const {
    const unsigned within_box = (operand + first_) ^ offset_of(kAcross, kAcross ? rows % 16 : 0, k_of(0, index));
    return *reinterpret_cast<const double*>(gpu::dynamic_shared_memory() + within_box +
                                            (128 * (kAcross ? rows / 16 * 16 : rows)));
  }

 private:
  unsigned first_;
};

__device__ __forceinline__ void mma(double (&acc)[4], const double (&a)[8], const double (&b)[4]) {
  asm("mma.sync.aligned.m16n8k16.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5, %6, %7, %8, %9, %10, %11}, "
      "{%12, %13, %14, %15}, {%0, %1, %2, %3};"
      : "+d"(acc[0]), "+d"(acc[1]), "+d"(acc[2]), "+d"(acc[3])
      : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(a[4]), "d"(a[5]), "d"(a[6]), "d"(a[7]), "d"(b[0]), "d"(b[1]),
        "d"(b[2]), "d"(b[3]));
}

// A step's last products hide the first reads of the next.
template <sm80::Tile kShape, bool kAcrossA, bool kAcrossB>
__device__ __forceinline__ void multiply(sm80::MmaAccumulators<kShape>& acc, const WorkTile& work_tile,
                                         gpu::SlotBarriers* barriers) {
  constexpr int kBlocksA = kShape.warp_rows / 16;
  constexpr int kBlocksB = kShape.warp_columns / 8;
  const Reader<kAcrossA> of_a(sm80::WarpPlace<kShape>::row());
  const Reader<kAcrossB> of_b(sm80::WarpPlace<kShape>::column());
  gpu::PipelineReader pipeline(barriers, kStages, work_tile.shares ? kBothBlocks : 1U << gpu::rank_in_cluster());
  double a[2][8];
  double b[kBlocksB][4];
  const auto read_a = [&](int i) {
#pragma unroll
    for (int word = 0; word < 8; ++word)
      a[i % 2][word] = of_a.read(pipeline.slot() * kStageBytes, (16 * i) + (8 * (word % 2)), word / 2);
  };
  const auto read_b = [&](int j) {
#pragma unroll
    for (int word = 0; word < 4; ++word)
      b[j][word] = of_b.read((pipeline.slot() * kStageBytes) + kOffsetOfB, 8 * j, word);
  };

  pipeline.wait_full();
  read_a(0);
#pragma unroll
  for (int j = 0; j < kBlocksB; ++j) read_b(j);
#pragma unroll 1
  for (int left = work_tile.steps; left > 0; --left) {
#pragma unroll
    for (int i = 0; i < kBlocksA; ++i) {
      const bool is_last = i + 1 == kBlocksA;
      if (is_last) {
        __syncwarp();
        pipeline.release(pipeline.slot());
        pipeline.advance();
        if (left > 1) pipeline.wait_full();
      }
      read_a((i + 1) % kBlocksA);
#pragma unroll
      for (int j = 0; j < kBlocksB; ++j) {
        mma(acc.blocks[i][j], a[i % 2], b[j]);
        if (is_last) read_b(j);
      }
    }
  }
}

template <sm80::Tile kShape, bool kAcrossA, bool kAcrossB>
__device__ __forceinline__ void consume(const Parameters& parameters, gpu::SlotBarriers* barriers) {
  sm80::MmaAccumulators<kShape> acc;
  multiply<kShape, kAcrossA, kAcrossB>(acc, work_tile_of_block<kShape>(parameters), barriers);
  gpu::let_next_kernel_start();
  gpu::sync_threads(1, kWarps * gpu::kWarpThreads);
  sm80::store_accumulators<kShape>(parameters.tiled, work_tile_of_block<kShape>(parameters), acc);
}

template <bool kAcrossA, bool kAcrossB>
__global__ void __launch_bounds__(kThreads, 1) matmul_fp64(const __grid_constant__ Parameters parameters) {
  __shared__ gpu::SlotBarriers barriers[kStages];
  const bool whole = static_cast<int>(blockIdx.x) < parameters.whole_tiles;
  if (threadIdx.x < kStages) {
    barriers[threadIdx.x].init(1, whole && work_tile_of_block<kTile>(parameters).shares ? 2 * kWarps : kWarps);
    gpu::publish_barriers();
  }
  __syncthreads();
  if (parameters.paired) {
    gpu::arrive_in_cluster();
    gpu::wait_for_cluster();
  }
  gpu::wait_for_previous_kernel();
  if (const int warp = gpu::warp_index(); warp >= kWarps) {
    gpu::shrink_registers<40>();
    if (warp > kWarps) return;
    if (whole) return produce<kTile, kAcrossA, kAcrossB>(parameters, barriers);
    return produce<kQuarter, kAcrossA, kAcrossB>(parameters, barriers);
  }
  gpu::grow_registers<232>();
  if (whole) return consume<kTile, kAcrossA, kAcrossB>(parameters, barriers);
  consume<kQuarter, kAcrossA, kAcrossB>(parameters, barriers);
}

}  // namespace

KernelFunction instance_for(bool a_across, bool b_across) {
  if (a_across) return b_across ? matmul_fp64<true, true> : matmul_fp64<true, false>;
  return b_across ? matmul_fp64<false, true> : matmul_fp64<false, false>;
}

}  // namespace ridgeline::ops::matmul::fp64
