// The experts as an instance of the Hopper GEMM. A consumer has 32 pairs of rows of weights, times up to 256 tokens.
// The weights are wgmma's first operand, so the tokens are padded only to 8, and MXFP4 can be widened in registers.

#include <utility>

#include "ops/moe/sm90/producer.cuh"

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

template <Encoding kEncoding, bool kTransposed>
struct WidenedWeights {
  using Operand =
      gpu::RegisterOperand<multiplies_fp8(kEncoding) ? DType::e5m2 : DType::bf16, FormatOf<kEncoding>::kColumns>;

  std::conditional_t<kTransposed, TransposedCodes, Codes<FormatOf<kEncoding>>> codes;

  __device__ __forceinline__ void load(const std::byte* stage) {
    const int thread = static_cast<int>(threadIdx.x) - gpu::kWarpgroupThreads;
    if constexpr (kTransposed) {
      const int consumer = thread / gpu::kWarpgroupThreads;
      codes = codes.read(stage + (consumer * codes.kCodeBytes),
                         stage + (2 * codes.kCodeBytes) + (consumer * codes.kScaleBytes),
                         thread / gpu::kWarpThreads % gpu::kWarpgroupWarps, gpu::lane_index());
    } else {
      codes = codes.read(stage, thread);
    }
  }
  __device__ __forceinline__ void move_into(Operand& operand) const {
#pragma unroll
    for (int i = 0; i < Operand::kWords; ++i) operand.set(i, codes.widen(i / 4)[i % 4]);
  }
};

template <Encoding kEncoding, int kBlocksPerSm, Form kForm>
struct ExpertGemm {
  static constexpr int kWidthStep = kForm == Form::transposed ? 2 * kRowsStep : kRowsStep;  // it has few narrow tiles
  static constexpr Roles kRoles = kBlocksPerSm == 1 ? Roles{kConsumers, 40, 232} : Roles{kConsumers, 32, 104};
  static constexpr int kMostRows = kBlocksPerSm == 1 ? kMaxTileRows : kNarrowTileRows;
  using Accumulators = gpu::Accumulator<kMostRows>;
  using Loop = Mainloop</*kTakesTurns=*/(is_packed(kEncoding) && kBlocksPerSm == 1) || kForm == Form::block_scaled>;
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
    const Pipeline pipeline(kEncoding, round_up(gpu::uniform(parameters.gemm.sorting.totals->widest_tile), kWidthStep),
                            parameters.pipeline_bytes);
    return {shared.stages, pipeline.stages, static_cast<unsigned>(pipeline.stage_bytes)};
  }

  // In fewer steps than stages, the first consumer could signal twice before the second had waited.
  __device__ __forceinline__ int lead(const Loop& mainloop, bool /*is_last*/) const {
    return !is_packed(kEncoding) && kForm == Form::plain && parameters.gemm.in.lines.steps >= mainloop.stages() ? 2 : 0;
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
    if (warp < kTermWarps) fetch_terms<kMostRows, multiplies_fp8(kEncoding)>(gemm, scheduler, shared.terms);
    if (warp == kTermWarps) load_steps<kEncoding, kForm>(parameters, scheduler, Producer(stages()));
    if (warp > kTermWarps)
      scheduler.hand_out(gemm.sorting.bands, totals.tiles, gemm.weights.tiles(), &totals.scheduled[gemm.index]);
  }

  __device__ __forceinline__ Loop mainloop(int consumer) const {
    return Loop(stages(), GroupedScheduler::kBothBlocks, consumer, consumer * gpu::kWgmmaRows * kLineBytes,
                Pipeline::rows_at(kEncoding));
  }

  __device__ __forceinline__ ExpertEpilogue<kMostRows, kForm> epilogue(int consumer, int /*warp*/) const {
    return {parameters.gemm,
            shared.terms,
            shared.staging[consumer],
            consumer,
            {shared.terms.barriers, TermPipeline::kSlots}};
  }

  // In fp8 the steps go in runs, between which rows are rescaled. There is seldom more than one.
  template <class Epilogue, class During, class DuringLast>
  __device__ __forceinline__ void multiply(Loop& mainloop, Epilogue& epilogue, Accumulators& acc,
                                           const GroupedTile& tile, During during, DuringLast during_last) const {
    const int steps = steps_of(tile);
    if constexpr (multiplies_fp8(kEncoding)) {
      const unsigned changes = epilogue.changes();
      for (int first = 0;;) {
        const int end = changes == 0 ? steps : min(first + __ffs(__funnelshift_r(changes, changes, first + 1)), steps);
        multiply_run(mainloop, acc, tile, first, end, during, [&] {
          if (end == steps) during_last();
        });
        if (end == steps) return;
        rescale_rows<kMostRows>(reinterpret_cast<gpu::Fragment<kMostRows>(&)[1]>(acc), parameters.gemm.in, tile, end);
        acc.pin();
        first = end;
      }
    } else {
      multiply_run(mainloop, acc, tile, 0, steps, during, during_last);
    }
  }

  // Each width has a loop of its own, on the first of the accumulators.
  template <int kRows = kWidthStep, class During, class DuringLast>
  __device__ __forceinline__ void multiply_run(Loop& mainloop, Accumulators& acc, const GroupedTile& tile, int first,
                                               int end, During during, DuringLast during_last) const {
    if constexpr (kRows < kMostRows) {
      if (tile.rows > kRows)
        return multiply_run<kRows + kWidthStep>(mainloop, acc, tile, first, end, during, during_last);
    }
    auto& used = reinterpret_cast<gpu::Accumulator<kRows>(&)[1]>(acc);
    if constexpr (is_packed(kEncoding)) {
      using Source = WidenedWeights<kEncoding, kForm == Form::transposed>;
      mainloop.multiply(ThroughRegisters<Source, Format>{}, used[0], end, during, first);
    } else if constexpr (kForm == Form::block_scaled) {
      const WeightScales scales(parameters.gemm.weights, tile, 8 * (gpu::warp_index() - gpu::kWarpgroupWarps));
      const int steps = steps_of(tile);
      // A scale is loaded a step before it is needed.
      auto ratios = [&, now = scales.at(first, steps), next = scales.at(first + 1, steps)](int step) mutable {
        const WeightScales::Pair both = WeightScales::ratios(now, next);
        now = std::exchange(next, scales.at(step + 2, steps));
        return both;
      };
      mainloop.multiply(Rescaled<Format, Format, decltype(ratios)>{ratios}, used[0], end, first);
    } else {
      const int last_stage = mainloop.multiply(FromShared<Format, Format>{}, used, end, during, first);
      during_last();
      mainloop.finish(used[0], last_stage);
    }
  }
};

template <Encoding kEncoding, int kBlocksPerSm, Form kForm = Form::plain>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    moe_grouped_gemm(const __grid_constant__ Parameters parameters) {
  __shared__ Shared shared;
  gemm::run(ExpertGemm<kEncoding, kBlocksPerSm, kForm>{parameters, shared});
}

template <Encoding kEncoding>
auto instance(int blocks_per_sm) {
  if constexpr (is_packed(kEncoding)) {
    if (blocks_per_sm == 2) return moe_grouped_gemm<kEncoding, 2>;
  }
  return moe_grouped_gemm<kEncoding, 1>;
}

}  // namespace

KernelFunction instance_for(Encoding encoding, Form form, int blocks_per_sm) {
  if (form == Form::block_scaled) return moe_grouped_gemm<Encoding::e4m3, 1, Form::block_scaled>;
  if (form == Form::transposed) return moe_grouped_gemm<Encoding::mxfp4_to_bf16, 1, Form::transposed>;
  constexpr std::array kInstances{instance<Encoding::bf16>, instance<Encoding::e4m3>, instance<Encoding::mxfp4_to_e5m2>,
                                  instance<Encoding::mxfp4_to_bf16>};
  return kInstances.at(static_cast<std::size_t>(encoding))(blocks_per_sm);
}

}  // namespace ridgeline::ops::moe::sm90
