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
    float runs[round_up(kTile.runs(), 4)];  // the weight's
    float rows[kTile.rows];
  };

  std::byte staging[kConsumers][kTile.staging_bytes()];
  Scales scales[kTile.stages];
  gpu::SlotBarriers barriers[kTile.stages];

  static __device__ __forceinline__ Shared& get() {
    static_assert(sizeof(Shared) + (kTile.stages * kTile.stage_bytes()) == kTile.shared_bytes());
    return *reinterpret_cast<Shared*>(gpu::dynamic_shared_memory() + (kTile.stages * kTile.stage_bytes()));
  }
};

template <Tile kTile>
struct StageScales {
  struct Factors {
    float of_runs[kTile.runs()][2];

    __device__ __forceinline__ float operator()(int i) const { return of_runs[2 * i / kTile.run_columns()][i / 2 % 2]; }
  };

  struct OfStep {
    float runs[kTile.runs()];
    float rows[kTile.panels()][2];

    __device__ __forceinline__ Factors operator()(int panel) const {
      Factors factors;
#pragma unroll
      for (int i = 0; i < 2 * kTile.runs(); ++i) factors.of_runs[i / 2][i % 2] = runs[i / 2] * rows[panel][i % 2];
      return factors;
    }
  };

  int row;  // the thread's first

  __device__ __forceinline__ OfStep operator()(int slot) const {
    const auto& scales = Shared<kTile>::get().scales[slot];
    OfStep own;
#pragma unroll
    for (int i = 0; i < kTile.runs(); ++i) own.runs[i] = scales.runs[i];
#pragma unroll
    for (int i = 0; i < 2 * kTile.panels(); ++i)
      own.rows[i / 2][i % 2] = scales.rows[row + (i / 2 * kPanelRows) + (i % 2 * 8)];
    return own;
  }
};

template <Tile kTile>
struct BlockScaledGemm {
  static constexpr Roles kRoles{kConsumers, 24, 240};
  using Accumulators = Panels<kTile>;

  const Parameters& parameters;

  __device__ __forceinline__ bool is_clustered() const { return parameters.blocks > 1; }
  __device__ __forceinline__ int map_count() const { return parameters.out.dtype == DType::fp32 ? 2 : 3; }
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
                      gpu::load_box(stage + (kTile.rows * kLineBytes), map(1), {k, tile.column, 0, 0}, full, policy);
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
      const float* rows[kTile.rows / kScaleThreads];
#pragma unroll
      for (int i = 0; i < kTile.rows / kScaleThreads; ++i)
        rows[i] = address(parameters.x_scales, min(tile.row + (i * kScaleThreads) + thread, parameters.m - 1),
                          tile.first_step);
      const int column = min(tile.column + (thread * kTile.run_columns()), parameters.n - 1);
      const float* run = address(parameters.weight_scales, column / kBlock, tile.first_step);
#pragma unroll 1
      for (int left = tile.steps; left > 0; --left, pipeline.advance()) {
        auto& scales = Shared<kTile>::get().scales[pipeline.slot()];
        gpu::Barrier& full = pipeline.wait_empty();
#pragma unroll
        for (int i = 0; i < kTile.rows / kScaleThreads; ++i) {
          gpu::copy_word_async(gpu::shared_address(&scales.rows[(i * kScaleThreads) + thread]), rows[i]);
          rows[i] += parameters.x_scales.column_stride;
        }
        if (thread < kTile.runs()) gpu::copy_word_async(gpu::shared_address(&scales.runs[thread]), run);
        run += parameters.weight_scales.column_stride;
        full.arrive_after_copies();
      }
    });
    pipeline.wait_until_drained();
  }

  __device__ __forceinline__ Mainloop<false> mainloop(int consumer) const {
    return {stages(), is_clustered() ? 0b11U : 1U, consumer,
            static_cast<unsigned>(first_row_of<kTile>(consumer, 0) * kLineBytes), kTile.rows * kLineBytes};
  }

  __device__ __forceinline__ Epilogue<kTile> epilogue(int consumer, int warp) const {
    return {parameters, Shared<kTile>::get().staging[consumer], consumer, warp};
  }

  template <class... Hooks>
  __device__ __forceinline__ void multiply(Mainloop<false>& mainloop, Accumulators& acc, const WorkTile& tile,
                                           Hooks... /*hooks*/) const {
    using E4m3 = gpu::OperandFormat<DType::e4m3>;
    const int warp = static_cast<int>(threadIdx.x / gpu::kWarpThreads) - gpu::kWarpgroupWarps;
    const int row = first_row_of<kTile>(warp / gpu::kWarpgroupWarps, warp % gpu::kWarpgroupWarps);
    using Scales = StageScales<kTile>;
    using Operands = std::conditional_t<kTile.overlaps(), Overlapped<E4m3, E4m3, Scales>, Promoted<E4m3, E4m3, Scales>>;
    mainloop.multiply(Operands{{row + (gpu::lane_index() / 4)}}, acc, tile.steps);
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
