// Block-scaled fp8 as an instance of the Hopper GEMM. A stage's scales come with it, by cp.async, so they may lie in
// any order.
#include <utility>

#include "kernel/arch/sm90/tma_hints.cuh"
#include "ops/linear/sm90/epilogue.cuh"

namespace ridgeline::ops::linear::sm90 {
namespace {

constexpr int kScaleThreads = 2 * gpu::kWarpThreads;

// It follows the stages.
template <Tile kTile>
struct Shared {
  struct alignas(16) Scales {
    float rows[kTileRows];
    float weight;
  };

  std::byte staging[kConsumerWarps][kWarpStagingBytes];
  Scales scales[kTile.stages];
  gpu::SlotBarriers barriers[kTile.stages];

  static __device__ __forceinline__ Shared& get() {
    static_assert(sizeof(Shared) + (kTile.stages * kTile.stage_bytes()) == kTile.shared_bytes());
    return *reinterpret_cast<Shared*>(gpu::dynamic_shared_memory() + (kTile.stages * kTile.stage_bytes()));
  }
};

__device__ __forceinline__ int first_row_of(int consumer, int warp) {
  return (consumer * gpu::kWgmmaRows) + (16 * warp);
}

template <Tile kTile>
struct StageScales {
  int row;  // the thread's first

  __device__ __forceinline__ std::array<float, 2> operator()(int slot) const {
    const auto& scales = Shared<kTile>::get().scales[slot];
    return {scales.rows[row] * scales.weight, scales.rows[row + 8] * scales.weight};
  }
};

template <Tile kTile>
struct BlockScaledGemm {
  static constexpr Roles kRoles{kConsumers, 40, 232};
  using Accumulators = gpu::Accumulator<kTile.columns>;

  const Parameters& parameters;

  __device__ __forceinline__ bool is_clustered() const { return parameters.blocks > 1; }
  __device__ __forceinline__ int map_count() const { return 2; }
  __device__ __forceinline__ const CUtensorMap& map(int index) const { return parameters.maps[index]; }
  __device__ __forceinline__ int steps_of(const WorkTile& tile) const { return tile.steps; }
  __device__ __forceinline__ int lead(const Mainloop<false>& /*mainloop*/, bool /*is_last*/) const { return 0; }
  __device__ __forceinline__ StaticScheduler scheduler() const { return {parameters.schedule, parameters.clusters}; }
  __device__ __forceinline__ void preload_parameters() const {
    gpu::preload_parameters</*kFrom=*/offsetof(Parameters, schedule)>(parameters);
  }
  static __device__ __forceinline__ Stages stages() {
    return {Shared<kTile>::get().barriers, kTile.stages, kTile.stage_bytes()};
  }

  __device__ __forceinline__ void init_barriers(int warp) const {
    for (int slot = warp; slot < kTile.stages; slot += kConsumerWarps)
      Shared<kTile>::get().barriers[slot].init(1 + kScaleThreads, kConsumerWarps * parameters.blocks);
  }

  __device__ __forceinline__ void produce(StaticScheduler& scheduler, int warp) const {
    if (warp == 0) load_operands(scheduler);
    if (warp >= 2) load_scales(scheduler, static_cast<int>(threadIdx.x) - (gpu::kWarpgroupThreads - kScaleThreads));
  }

  __device__ __forceinline__ void load_operands(StaticScheduler& scheduler) const {
    const int skipped = gpu::rank_in_cluster() * parameters.x_lines;
    const int bytes = ((parameters.blocks * parameters.x_lines) + kTile.columns) * kLineBytes;
    const std::uint64_t policy = gpu::eviction_policy(parameters.streams_weight);
    Producer producer(stages());
    producer.run(scheduler, [&](const WorkTile& tile, bool /*is_last*/) {
      producer.fill(tile.first_step * kLineBytes, kLineBytes, tile.steps, bytes,
                    [&](std::byte* stage, int k, gpu::Barrier& full) {
                      gpu::load_box(stage + (kTileRows * kLineBytes), map(1), {k, tile.column, 0, 0}, full, policy);
                      const int at[] = {k, tile.row + skipped, 0, 0};
                      if (is_clustered()) {
                        gpu::multicast_box(stage + (skipped * kLineBytes), map(0), at, full, 0b11);
                      } else {
                        gpu::load_box(stage, map(0), at, full);
                      }
                    });
    });
  }

  __device__ __forceinline__ void load_scales(StaticScheduler& scheduler, int thread) const {
    const auto address = [](const matmul::Matrix& scales, int row, int step) {
      return static_cast<const float*>(scales.data) + scales.offset({0, 0}, row, step);
    };
    gpu::PipelineWriter pipeline(Shared<kTile>::get().barriers, kTile.stages);
    scheduler.for_each([&](const WorkTile& tile, bool /*is_last*/) {
#pragma unroll 1
      for (int step = tile.first_step; step < tile.first_step + tile.steps; ++step, pipeline.advance()) {
        auto& scales = Shared<kTile>::get().scales[pipeline.slot()];
        gpu::Barrier& full = pipeline.wait_empty();
#pragma unroll
        for (int first = 0; first < kTileRows; first += kScaleThreads) {
          const int row = min(tile.row + first + thread, parameters.m - 1);
          gpu::copy_word_async(gpu::shared_address(&scales.rows[first + thread]),
                               address(parameters.x_scales, row, step));
        }
        if (thread == 0) {
          gpu::copy_word_async(gpu::shared_address(&scales.weight),
                               address(parameters.weight_scales, tile.column / kBlock, step));
        }
        full.arrive_after_copies();
      }
    });
    pipeline.wait_until_drained();
  }

  __device__ __forceinline__ Mainloop<false> mainloop(int consumer) const {
    return {stages(), is_clustered() ? 0b11U : 1U, consumer,
            static_cast<unsigned>(first_row_of(consumer, 0) * kLineBytes), kTileRows * kLineBytes};
  }

  __device__ __forceinline__ Epilogue<kTile> epilogue(int consumer, int warp) const {
    return {parameters, Shared<kTile>::get().staging[(consumer * gpu::kWarpgroupWarps) + warp],
            first_row_of(consumer, warp)};
  }

  template <class... Hooks>
  __device__ __forceinline__ void multiply(Mainloop<false>& mainloop, Accumulators& acc, const WorkTile& tile,
                                           Hooks... /*hooks*/) const {
    using E4m3 = gpu::OperandFormat<DType::e4m3>;
    const int warp = static_cast<int>(threadIdx.x / gpu::kWarpThreads) - gpu::kWarpgroupWarps;
    const int row = first_row_of(warp / gpu::kWarpgroupWarps, warp % gpu::kWarpgroupWarps);
    mainloop.multiply(BlockScaled<E4m3, E4m3, StageScales<kTile>>{{row + (gpu::lane_index() / 4)}}, acc, tile.steps);
  }
};

template <std::size_t kIndex>
__global__ void __launch_bounds__((1 + kConsumers) * gpu::kWarpgroupThreads, 1)
    linear_block_scaled(const __grid_constant__ Parameters parameters) {
  gemm::run(BlockScaledGemm<kTiles[kIndex]>{parameters});
}

}  // namespace

KernelFunction instance_of(std::size_t tile) {
  return [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    return std::array<KernelFunction, sizeof...(kIndex)>{linear_block_scaled<kIndex>...}[tile];
  }(std::make_index_sequence<kTiles.size()>{});
}

}  // namespace ridgeline::ops::linear::sm90
