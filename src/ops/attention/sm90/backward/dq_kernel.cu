// dq of wide heads. A work tile of 64 keys would add more to scratch than L2 can take, so this persistent kernel works
// the scores out again, as a forward pass does. Each consumer warpgroup keeps the dq of 64 queries in registers.
#include <utility>

#include "ops/attention/sm90/backward/parameters.h"
#include "ops/attention/sm90/backward/roles.cuh"
#include "ops/attention/sm90/resident_operand.cuh"
#include "ops/attention/tiled/modifiers.cuh"

namespace ridgeline::ops::attention::sm90::backward {
namespace {

using WorkTiles = WorkTilePipeline<ForwardWorkTile>;

template <Tile kTile, Pipeline kPipeline>
using StagesOf = Stages<kTile.dq_pipeline(kPipeline)>;

template <Tile kTile>
__device__ __forceinline__ ListedStep listed(const DqParameters& parameters, const ForwardWorkTile& work_tile,
                                             int index) {
  return kTile.general() ? parameters.steps.at(work_tile.first_entry, index) : ListedStep{index, 0, 0};
}

template <Tile kTile>
__device__ __forceinline__ void load_queries(const DqParameters& parameters) {
  gpu::PipelineWriter q_pipeline = StagesOf<kTile, kQ>::writer();
  gpu::PipelineWriter dout_pipeline = StagesOf<kTile, kDout>::writer();
  WorkTiles::draw_all(parameters.list, [&](const ForwardWorkTile& work_tile) {
    const auto load = [&]<class Pipeline>(Pipeline /*stages*/, gpu::PipelineWriter& pipeline, const Map& map) {
      fill_next</*kEachStep=*/false>(pipeline, Pipeline::kBytes, [&](int slot) {
        Pipeline::load(slot, map, map.of_queries(work_tile.sequence, work_tile.head),
                       work_tile.first_query + (slot * kGroupRows));
      });
    };
#pragma unroll 1
    for (int consumer = 0; consumer < kConsumers; ++consumer) {
      load(StagesOf<kTile, kQ>{}, q_pipeline, parameters.shared.maps[kQ]);
      load(StagesOf<kTile, kDout>{}, dout_pipeline, parameters.shared.maps[kDout]);
    }
  });
}

template <Tile kTile, Pipeline kInput>
__device__ __forceinline__ void load_keys(const DqParameters& parameters) {
  using Pipeline = StagesOf<kTile, kInput>;
  gpu::PipelineWriter pipeline = Pipeline::writer();
  const Map& map = parameters.shared.maps[kInput];
  WorkTiles::for_each([&](const ForwardWorkTile& work_tile, int steps) {
    const Origin origin = map.of_keys(work_tile.sequence, work_tile.kv_head);
#pragma unroll 1
    for (int index = steps - 1; index >= 0; --index) {
      const int key = work_tile.first_key + (listed<kTile>(parameters, work_tile, index).index * kTile.keys());
      fill_next</*kEachStep=*/true>(pipeline, Pipeline::kBytes,
                                    [&](int slot) { Pipeline::load(slot, map, origin, key); });
    }
  });
  pipeline.wait_until_drained();
}

template <Tile kTile, DType kDType>
class DqConsumer {
 public:
  __device__ __forceinline__ DqConsumer(const DqParameters& parameters, int warp)
      : parameters_(parameters),
        problem_(parameters.shared.problem),
        warp_row_(kWarpRows * warp),
        use_(warp / gpu::kWarpgroupWarps) {}

  __device__ __forceinline__ void run() {
    WorkTiles::for_each([&](const ForwardWorkTile& work_tile, int steps) {
      Accumulators dq;
      clear(dq);
      start(work_tile);
      int index = skip_hidden_steps(work_tile, steps - 1);
      Q::wait_full(use_);
      Dout::wait_full(use_);
      Gradients dout;
      dout.load(use_, warp_row_ % kGroupRows);
#pragma unroll 1
      for (; index >= 0; --index, ++steps_) step(dq, dout, work_tile, index);
      use_ += kConsumers;
      write(dq, work_tile);
    });
  }

 private:
  static constexpr int kKeys = kTile.keys();

  using Q = StagesOf<kTile, kQ>;
  using Dout = StagesOf<kTile, kDout>;
  using K = StagesOf<kTile, kK>;
  using V = StagesOf<kTile, kV>;
  using Queries = ResidentOperand<kTile.dq_pipeline(kQ), kDType>;
  using Gradients = ResidentOperand<kTile.dq_pipeline(kDout), kDType, kTile.dq_held_boxes()>;
  using Accumulators = gpu::Accumulator<kTile.dim>;
  using Scores = gpu::Accumulator<kKeys>;

  __device__ __forceinline__ void start(const ForwardWorkTile& work_tile) {
    const Sequence& sequence = work_tile.sequence;
    const int first_query = work_tile.first_query + warp_row_;
    unmasked_ =
        UnmaskedSteps(sequence.mask.seen_by_all(first_query, first_query + kWarpRows - 1), work_tile.first_key, kKeys);
    const RowTerms& terms = parameters_.shared.workspace.terms;
    const std::int64_t first =
        terms.index_of(problem_.sequences.query_blocks(kTile.queries()), sequence.index, work_tile.head, first_query);
#pragma unroll
    for (int row = 0; row < 2; ++row)
      terms_[row] = first_query + own_row(row) < sequence.queries ? terms.at(first + own_row(row)) : RowTerm{};
  }

  // Under a causal mask, the first consumer sees none of the work tile's last keys. Returns the step to start with.
  __device__ __forceinline__ int skip_hidden_steps(const ForwardWorkTile& work_tile, int index) {
    const int last_query = work_tile.first_query + (warp_row_ | (kGroupRows - 1));
    const int end = gpu::uniform(work_tile.sequence.mask.end_key(last_query) - work_tile.first_key);
#pragma unroll 1
    for (; !kTile.general() && index > 0 && index * kKeys >= end; --index, ++steps_) {
      K::wait_full(steps_);
      V::wait_full(steps_);
      __syncwarp();  // or a lane that is still waiting could miss the phase
      K::release(steps_);
      V::release(steps_);
    }
    return index;
  }

  __device__ __forceinline__ void step(Accumulators& dq, const Gradients& dout, const ForwardWorkTile& work_tile,
                                       int index) {
    Scores scores;
    Scores gradients;                         // of the weights, and then of the scores
    const unsigned use = gpu::uniform(use_);  // anew, or ptxas would keep every descriptor in a register
    K::wait_full(steps_);
    gpu::wgmma_begin();
    Queries{}.template multiply<K>(scores, use, 0, steps_);
    V::wait_full(steps_);
    gpu::wgmma_begin();
    dout.template multiply<V>(gradients, use, 0, steps_);

    if constexpr (kTile.general()) {
      finish_gemms(gradients, index);
      scores.pin();
      to_general_gradients(scores, gradients, work_tile, index);
    } else {
      gpu::wgmma_wait<1>();
      scores.pin();
      to_factors(scores, work_tile, index);
      V::wait_full(steps_);  // which has passed, but stops ptxas from putting the exponentials after the next wait
      finish_gemms(gradients, index);
      int i = 0;
      for_each_value(gradients, [&](float& gradient, int row, int) {
        gradient = Score::gradient(scores.values[i++], gradient, terms_[row].mean);
      });
    }

    gpu::RegisterOperand<kDType, kKeys> dscores;
    dscores.pack(gradients);
    gpu::wgmma_begin();
    gpu::multiply_from_registers<gpu::OperandFormat<kDType, gpu::Major::mn, kKeys>>(
        dq, dscores, K::descriptor(K::slot_of(steps_), 0), /*accumulate=*/true);
    gpu::wgmma_commit();
    gpu::wgmma_wait<0>();
    dq.pin();
    K::release(steps_);
  }

  __device__ __forceinline__ void finish_gemms(Scores& gradients, int index) const {
    gpu::wgmma_wait<0>();
    gradients.pin();
    V::release(steps_);
    if (index > 0) return;
    Q::release(use_);
    Dout::release(use_);
  }

  // The weights, times the soft cap's derivative.
  __device__ __forceinline__ void to_factors(Scores& dots, const ForwardWorkTile& work_tile, int index) const {
    constexpr bool kCapped = kTile.scoring == Scoring::capped;
    const SoftCap& cap = parameters_.shared.cap;
    const Score base_2 = problem_.score.in_base_2();
    const auto log2_weight = [&](float dot, int row) { return base_2.logit_minus(dot, terms_[row].log2_total); };
    if constexpr (kCapped) {
      apply_cap(dots, cap);
    } else {
      for_each_value(dots, [&](float& dot, int row, int) { dot = log2_weight(dot, row); });
    }
    if (!unmasked_.contains(index)) [[unlikely]]
      hide(dots, work_tile.sequence.mask, work_tile.first_query + warp_row_, work_tile.first_key + (index * kKeys));
    for_each_value(dots, [&](float& value, int row, int) {
      value = kCapped ? quick_exp2(log2_weight(value, row)) * cap.slope(value) : quick_exp2(value);
    });
    dots.pin();
  }

  __device__ __forceinline__ void to_general_gradients(Scores& dots, Scores& gradients,
                                                       const ForwardWorkTile& work_tile, int index) const {
    const ListedStep step = listed<kTile>(parameters_, work_tile, index);
    const FragmentScore<false> site{problem_.modifiers, work_tile.sequence, work_tile.head,
                                    work_tile.first_query + warp_row_, work_tile.first_key + (step.index * kKeys)};
    const SoftCap& cap = problem_.modifiers.softcap;
    site.for_each_dropped(gradients, [](float& dweight) { dweight = 0; });
    site.scale_and_cap(dots, problem_.score);
    int i = 0;
    for_each_value(gradients, [&](float& gradient, int row, int) {
      const float slope = cap.present() ? cap.slope(dots.values[i]) : 1;
      gradient = Score::gradient(slope, gradient * problem_.modifiers.dropout.scale, terms_[row].mean);
      ++i;
    });
    site.add_alibi(dots);
    if (step.reads_mask) site.apply_mask</*kFewRegisters=*/true>(dots);
    site.hide_unseen(dots);
    i = 0;
    for_each_value(gradients, [&](float& gradient, int row, int) { gradient *= terms_[row].weight(dots.values[i++]); });
  }

  __device__ __forceinline__ void write(const Accumulators& dq, const ForwardWorkTile& work_tile) const {
    const Sequence& sequence = work_tile.sequence;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int query = work_tile.first_query + warp_row_ + own_row(row);
      write_row<kDType>(dq, row, problem_.score.gradient_scale(), problem_.dq.data,
                        problem_.dq.offset(sequence.index, work_tile.head, sequence.query_row + query),
                        query < sequence.queries ? problem_.dim : 0);
    }
  }

  const DqParameters& parameters_;
  const BackwardProblem& problem_;
  int warp_row_;        // in the tile
  unsigned use_;        // of the pipelines of q and dout, whose stages go to the consumers in turn
  unsigned steps_ = 0;  // finished, in all work tiles
  UnmaskedSteps unmasked_;
  RowTerm terms_[2];
};

template <Tile kTile>
__device__ __forceinline__ void set_up(const DqParameters& parameters) {
  constexpr int kConsumerWarps = kConsumers * gpu::kWarpgroupWarps;
  for (const Map& map : parameters.shared.maps) gpu::prefetch_map(map.descriptor);
  StagesOf<kTile, kQ>::init(1, gpu::kWarpgroupWarps);
  StagesOf<kTile, kDout>::init(1, gpu::kWarpgroupWarps);
  StagesOf<kTile, kK>::init(1, kConsumerWarps);
  StagesOf<kTile, kV>::init(1, kConsumerWarps);
  WorkTiles::init(2 + kConsumerWarps);
  gpu::publish_barriers();
}

template <std::size_t kIndex, DType kDType>
__global__ void __launch_bounds__(kThreads, 1) attention_wide_dq(const __grid_constant__ DqParameters parameters) {
  constexpr Tile kTile = kTiles[kIndex];
  const auto produce = [&](int warp) {
    if (warp == kQ) load_queries<kTile>(parameters);
    if (warp == kK) load_keys<kTile, kK>(parameters);
    if (warp == kV) load_keys<kTile, kV>(parameters);
  };
  run_roles([&] { set_up<kTile>(parameters); }, produce,
            [&](int warp) { DqConsumer<kTile, kDType>(parameters, warp).run(); });
}

template <std::size_t kIndex>
DqKernelFunction instance_of(DType dtype) {
  if constexpr (kTiles[kIndex].wide()) {
    return dtype == DType::fp16 ? attention_wide_dq<kIndex, DType::fp16> : attention_wide_dq<kIndex, DType::bf16>;
  }
  return nullptr;
}

}  // namespace

DqKernelFunction dq_instance(std::size_t tile, DType dtype) {
  return [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    return std::array{instance_of<kIndex>(dtype)...}[tile];
  }(std::make_index_sequence<kTiles.size()>{});
}

}  // namespace ridgeline::ops::attention::sm90::backward
