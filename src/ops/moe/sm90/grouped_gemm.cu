// The experts as an instance of the Hopper GEMM. A consumer has 32 pairs of rows of weights, times up to 256 tokens.
// The weights are wgmma's first operand, so the tokens are padded only to 8, and MXFP4 can be widened in registers.

#include "ops/moe/sm90/producer.cuh"
#include "ops/moe/sorted/codes.cuh"

namespace ridgeline::ops::moe::sm90 {
namespace {

constexpr int kConsumers = 2;
constexpr int kConsumerWarps = kConsumers * gpu::kWarpgroupWarps;
static_assert(kThreads == (1 + kConsumers) * gpu::kWarpgroupThreads);

struct Shared {
  gpu::SlotBarriers stages[kMaxStages];
  GroupedScheduler::Shared scheduler;
  TermPipeline terms;
  Staging staging[kConsumers];
};
static_assert(sizeof(Shared) <= kStaticSharedBytes);

template <Encoding kEncoding>
struct WidenedWeights {
  using Operand =
      gpu::RegisterOperand<multiplies_fp8(kEncoding) ? DType::e5m2 : DType::bf16, FormatOf<kEncoding>::kColumns>;

  Codes<FormatOf<kEncoding>> codes;

  __device__ __forceinline__ void load(const std::byte* stage) {
    codes = codes.read(stage, static_cast<int>(threadIdx.x) - gpu::kWarpgroupThreads);
  }
  __device__ __forceinline__ void move_into(Operand& operand) const {
#pragma unroll
    for (int i = 0; i < Operand::kWords; ++i) operand.set(i, codes.widen(i / 4)[i % 4]);
  }
};

template <Encoding kEncoding, int kBlocksPerSm>
struct ExpertGemm {
  static constexpr Roles kRoles = kBlocksPerSm == 1 ? Roles{kConsumers, 40, 232} : Roles{kConsumers, 32, 104};
  static constexpr int kMostRows = kBlocksPerSm == 1 ? kMaxTileRows : kNarrowTileRows;
  using Accumulators = gpu::Accumulator<kMostRows>;
  using Loop = Mainloop</*kTakesTurns=*/is_packed(kEncoding) && kBlocksPerSm == 1>;
  using Format = gpu::OperandFormat<multiplies_fp8(kEncoding) ? DType::e4m3 : DType::bf16>;

  const Parameters& parameters;
  Shared& shared;

  __device__ __forceinline__ bool is_clustered() const { return true; }
  __device__ __forceinline__ int map_count() const { return is_packed(kEncoding) ? 0 : 1; }
  __device__ __forceinline__ const CUtensorMap& map(int /*index*/) const { return parameters.map; }
  __device__ __forceinline__ int steps_of(const GroupedTile& /*tile*/) const { return parameters.gemm.in.lines.steps; }
  __device__ __forceinline__ GroupedScheduler scheduler() const { return GroupedScheduler(shared.scheduler); }
  __device__ __forceinline__ void preload_parameters() const {}

  __device__ __forceinline__ Stages stages() const {
    const Pipeline pipeline(kEncoding, gpu::uniform(parameters.gemm.sorting.totals->widest_tile),
                            parameters.pipeline_bytes);
    return {shared.stages, pipeline.stages, static_cast<unsigned>(pipeline.stage_bytes)};
  }

  // In fewer steps than stages, the first consumer could signal twice before the second had waited.
  __device__ __forceinline__ int lead(const Loop& mainloop, bool /*is_last*/) const {
    return !is_packed(kEncoding) && parameters.gemm.in.lines.steps >= mainloop.stages() ? 2 : 0;
  }

  __device__ __forceinline__ void init_barriers(int warp) const {
    for (int slot = warp; slot < kMaxStages; slot += kConsumerWarps)
      shared.stages[slot].init(1, kPairBlocks * kConsumerWarps);
    if (warp < TermPipeline::kSlots) shared.terms.barriers[warp].init(kTilePairs, kConsumerWarps);
    if (warp == kConsumerWarps - 1) shared.scheduler.init(1 + kTermWarps);
  }

  __device__ __forceinline__ void produce(const GroupedScheduler& scheduler, int warp) const {
    const Gemm& gemm = parameters.gemm;
    Totals& totals = *gemm.sorting.totals;
    if (warp < kTermWarps) fetch_terms<kMostRows>(gemm, scheduler, shared.terms);
    if (warp == kTermWarps) load_steps<kEncoding>(parameters, scheduler, Producer(stages()));
    if (warp > kTermWarps)
      scheduler.hand_out(gemm.sorting.bands, totals.tiles, gemm.weights.tiles(),
                         &totals.scheduled[gemm.is_second() ? 1 : 0]);
  }

  __device__ __forceinline__ Loop mainloop(int consumer) const {
    return Loop(stages(), GroupedScheduler::kBothBlocks, consumer, consumer * gpu::kWgmmaRows * kLineBytes,
                Pipeline::rows_at(kEncoding));
  }

  __device__ __forceinline__ ExpertEpilogue<kMostRows> epilogue(int consumer, int /*warp*/) const {
    return {parameters.gemm,
            shared.terms,
            shared.staging[consumer],
            consumer,
            {shared.terms.barriers, TermPipeline::kSlots}};
  }

  // Each width has a loop of its own, on the first of the accumulators.
  template <int kRows = kRowsStep, class During, class DuringLast>
  __device__ __forceinline__ void multiply(Loop& mainloop, Accumulators& acc, const GroupedTile& tile, During during,
                                           DuringLast during_last) const {
    if constexpr (kRows < kMostRows) {
      if (tile.rows > kRows) return multiply<kRows + kRowsStep>(mainloop, acc, tile, during, during_last);
    }
    auto& used = reinterpret_cast<gpu::Accumulator<kRows>(&)[1]>(acc);
    if constexpr (is_packed(kEncoding)) {
      mainloop.multiply(ThroughRegisters<WidenedWeights<kEncoding>, Format>{}, used[0], steps_of(tile), during);
    } else {
      const int last_stage = mainloop.multiply(FromShared<Format, Format>{}, used, steps_of(tile), during);
      during_last();
      mainloop.finish(used[0], last_stage);
    }
  }
};

template <Encoding kEncoding, int kBlocksPerSm>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    moe_grouped_gemm(const __grid_constant__ Parameters parameters) {
  __shared__ Shared shared;
  gemm::run(ExpertGemm<kEncoding, kBlocksPerSm>{parameters, shared});
}

template <Encoding kEncoding>
auto instance(int blocks_per_sm) {
  if constexpr (is_packed(kEncoding)) {
    if (blocks_per_sm == 2) return moe_grouped_gemm<kEncoding, 2>;
  }
  return moe_grouped_gemm<kEncoding, 1>;
}

}  // namespace

KernelFunction instance_for(Encoding encoding, int blocks_per_sm) {
  constexpr std::array kInstances{instance<Encoding::bf16>, instance<Encoding::e4m3>, instance<Encoding::mxfp4_to_e5m2>,
                                  instance<Encoding::mxfp4_to_bf16>};
  return kInstances.at(static_cast<std::size_t>(encoding))(blocks_per_sm);
}

}  // namespace ridgeline::ops::moe::sm90
