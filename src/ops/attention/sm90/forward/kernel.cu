// The persistent forward kernel. One warp hands out work tiles, and three stream q, k and v into pipelines. Each
// consumer warpgroup owns 64 queries; they take turns at the tensor cores, and do their softmax during each other's
// turns.
#include <utility>

#include "kernel/launch_order.cuh"
#include "ops/attention/sm90/forward/parameters.h"
#include "ops/attention/sm90/forward/promoted_accumulator.cuh"
#include "ops/attention/sm90/resident_operand.cuh"
#include "ops/attention/tiled/forward_rows.cuh"
#include "ops/attention/tiled/modifiers.cuh"

namespace ridgeline::ops::attention::sm90::forward {
namespace {

using WorkTiles = WorkTilePipeline<WorkTile>;

template <Tile kTile>
__device__ __forceinline__ void hand_out_work_tiles(const Parameters& parameters) {
  if (parameters.problem.sequences.packed()) return WorkTiles::draw_all(parameters.list, [](const WorkTile&) {});
  gpu::PipelineWriter pipeline = WorkTiles::writer();
  parameters.schedule.for_each_work_tile(
      static_cast<int>(blockIdx.x), [&](int sequence, int head, int kv_head, int tile) {
        WorkTiles::publish(pipeline, [&](WorkTile& work_tile) {
          work_tile.assign(parameters.problem, kTile.tiling(), sequence, head, kv_head, tile, parameters.steps);
        });
      });
  WorkTiles::publish(pipeline, [](WorkTile& work_tile) { work_tile.steps = kEnd; });
}

// The producer's instructions would set the pace if this were a loop, so each size of part has its own code.
template <Tile kTile, Input kInput, int kLines = kSwizzledLines>
__device__ __forceinline__ void load_parts(const Parameters& parameters, int slot, const int2* origins) {
  if constexpr (kTile.keys % (2 * kLines) == 0) {
    if (parameters.page_lines > kLines) return load_parts<kTile, kInput, 2 * kLines>(parameters, slot, origins);
  }
#pragma unroll
  for (int part = 0; part < kTile.keys / kLines; ++part) {
    const int2 origin = origins[part];
    Stages<kTile.pipeline(kInput)>::load(slot, parameters.maps[kInput], {origin.x, origin.y, Map::kFar}, 0,
                                         kTile.keys - ((part + 1) * kLines));
  }
}

// A step comes in parts, each within one page, and the lanes find several steps' parts at once. What no query needs, or
// no page holds, arrives as zeros.
template <Tile kTile, Input kInput>
__device__ __forceinline__ void produce_pages(const Parameters& parameters, const WorkTile& work_tile, int steps,
                                              gpu::PipelineWriter& pipeline) {
  __shared__ int2 origins[gpu::kWarpThreads];  // the row and head of each part, from the last keys to the first
  const Pages& pages = parameters.problem.pages;
  const Map& map = parameters.maps[kInput];
  const int lines = parameters.page_lines;
  int used = gpu::kWarpThreads;
#pragma unroll 1
  for (int step = steps - 1; step >= 0; --step, used += parameters.step_parts) {
    if (used + parameters.step_parts > gpu::kWarpThreads) {
      const Mask& mask = work_tile.sequence.mask;
      const int key = work_tile.first_key + ((step + 1) * kTile.keys) - ((gpu::lane_index() + 1) * lines);
      const bool needed = key < mask.keys && key + lines > mask.first_key(work_tile.first_query);
      const KeyPlace place = needed ? pages.locate(work_tile.sequence.index, key) : KeyPlace{-1, 0};
      const Origin origin = pages.holds(place.page) ? map.of_page(place, work_tile.kv_head, min(mask.keys - key, lines))
                                                    : map.of_page({}, 0, 0);
      origins[gpu::lane_index()] = {origin.row, origin.head};
      __syncwarp();
      used = 0;
    }
    fill_next</*kEachStep=*/true>(pipeline, Stages<kTile.pipeline(kInput)>::kBytes,
                                  [&](int slot) { load_parts<kTile, kInput>(parameters, slot, origins + used); });
  }
}

template <Tile kTile, Input kInput>
__device__ __forceinline__ void produce_steps(const Parameters& parameters, const WorkTile& work_tile, int steps,
                                              gpu::PipelineWriter& pipeline) {
  using Pipeline = Stages<kTile.pipeline(kInput)>;
  constexpr bool kTransposed = kTile.fp8 && kInput == kV;
  const Map& map = parameters.maps[kInput];
  const Origin origin = kTransposed ? Origin{0, work_tile.kv_head, work_tile.first_entry}
                                    : map.of_keys(work_tile.sequence, work_tile.kv_head);
  const int row = kTransposed ? 0 : gpu::uniform(origin.row + work_tile.first_key);
  const int head = gpu::uniform(origin.head);
  const int batch = gpu::uniform(origin.batch);
#pragma unroll 1
  for (int step = steps - 1; step >= 0; --step) {
    const int index = kTile.general() ? gpu::uniform(parameters.steps.at(work_tile.first_entry, step).index) : step;
    fill_next</*kEachStep=*/true>(pipeline, Pipeline::kBytes, [&](int slot) {
      Pipeline::load(slot, map, {row, head, batch + (kTransposed ? step : 0)}, kTransposed ? 0 : index * kTile.keys);
    });
  }
}

template <Tile kTile, Input kInput>
__device__ __forceinline__ void produce(const Parameters& parameters) {
  using Pipeline = Stages<kTile.pipeline(kInput)>;
  gpu::PipelineWriter pipeline = Pipeline::writer();
  WorkTiles::for_each([&](const WorkTile& work_tile, int steps) {
    if constexpr (kInput == kQ) {
      const Map& map = parameters.maps[kQ];
      fill_next</*kEachStep=*/false>(pipeline, Pipeline::kBytes, [&](int slot) {
        Pipeline::load(slot, map, map.of_queries(work_tile.sequence, work_tile.head), work_tile.first_query);
      });
    } else if (!kTile.fp8 && parameters.problem.pages.present()) {
      produce_pages<kTile, kInput>(parameters, work_tile, steps, pipeline);
    } else {
      produce_steps<kTile, kInput>(parameters, work_tile, steps, pipeline);
    }
  });
  if (kInput != kQ) pipeline.wait_until_drained();
}

// Each step multiplies its own keys and the previous step's values, so that it needs the tensor cores only once.
// That holds from one work tile to the next too: a work tile's results are written during the next one's first step.
template <Tile kTile, DType kDType>
class Consumer {
 public:
  using Accumulators = gpu::Accumulator<kTile.v_dim>;
  using Weights = gpu::RegisterOperand<kTile.fp8 ? DType::e4m3 : kDType, kTile.keys>;

  // The arrays are the caller's, since the compiler leaves in local memory an object that is used as often as this.
  __device__ __forceinline__ Consumer(const Parameters& parameters, int warp, Accumulators& acc, Weights& weights)
      : problem_(parameters.problem),
        lists_(parameters.steps),
        cap_(parameters.cap),
        index_(warp / gpu::kWarpgroupWarps),
        warp_row_(kWarpRows * warp),
        acc_(acc),
        weights_(weights) {}

  __device__ __forceinline__ void run() {
    clear(acc_);
    weights_.clear();
    if (index_ == kTile.consumers - 1) end_turn();
    WorkTiles::for_each_slot([&](int slot, int steps) {
      Q::wait_full(work_tiles_);
      first_step(slot, steps - 1);
#pragma unroll 1
      for (int index = steps - 2; index >= 0; --index) later_step(slot, index);
    });

    wait_for_turn();
    gpu::wgmma_begin();
    multiply_values();
    if (index_ != kTile.consumers - 1) end_turn();
    gpu::wgmma_wait<0>();
    acc_.pin();
    if (unwritten_ < 0) return;
    V::release(steps_ - 1);
    write(finish_unwritten());
  }

 private:
  using Q = Stages<kTile.pipeline(kQ)>;
  using K = Stages<kTile.pipeline(kK)>;
  using V = Stages<kTile.pipeline(kV)>;
  using ValueFormat = gpu::OperandFormat<kDType, kTile.fp8 ? gpu::Major::k : gpu::Major::mn, kTile.keys>;

  using Scores = gpu::Accumulator<kTile.keys>;
  using Softmax = attention::Softmax<kTile.fp8>;
  using Trial = typename Softmax::Trial;

  // fp8 GEMMs are too short to be worth a turn.
  static constexpr bool kTakesTurns = !kTile.fp8;
  // The words of weights that are worked out before the previous ones have been multiplied. Only this tile has both
  // idle tensor cores to fill and the registers.
  static constexpr int kEarlyWords =
      !kTile.fp8 && !kTile.general() && kTile.dim == 64 && kTile.consumers == 2 ? Weights::kWords / 2 : 0;

  __device__ __forceinline__ void start(const WorkTile& work_tile) {
    const int first_query = work_tile.first_query + warp_row_;
    const Score score = work_tile.score;
    scale_ = kTile.general() ? GeneralForwardStep::folded_scale(problem_.modifiers, work_tile) : score.folded_scale();
    unmasked_ = score.folds()
                    ? UnmaskedSteps(work_tile.sequence.mask.seen_by_all(first_query, first_query + kWarpRows - 1),
                                    work_tile.first_key, kTile.keys)
                    : UnmaskedSteps();
  }

  __device__ __forceinline__ void first_step(int work_tile_slot, int index) {
    // The block's very first step has no values yet. It multiplies all the same, and nothing comes of it.
    const bool has_values = unwritten_ >= 0;
    const Factors previous = has_values ? finish_unwritten() : Factors{};
    softmax_ = {};
    Scores scores;
    start_gemms(scores);
    start(WorkTiles::at(work_tile_slot));
    finish_scores(scores, WorkTiles::at(work_tile_slot), index);
    Factors rescale;
    softmax_.online_softmax(scores, scale_, /*must_move=*/false, /*may_fall=*/false, rescale);
    if constexpr (kTile.general())
      softmax_.rounding[0] = softmax_.rounding[1] = 0;  // or `rescale` would outlive write()
    drop(scores, WorkTiles::at(work_tile_slot), index);
    scores.pin();
    finish_values(has_values);
    weights_.pack(scores);
    if (has_values) write(previous);
    unwritten_ = work_tile_slot;
    accumulates_ = false;
    may_fall_ = kTile.fp8;
  }

  __device__ __forceinline__ void later_step(int work_tile_slot, int index) {
    const WorkTile& work_tile = WorkTiles::at(work_tile_slot);
    Scores scores;
    start_gemms(scores);
    finish_scores(scores, work_tile, index);
    const int steps = kTile.fp8 ? gpu::uniform(work_tile.steps) : 0;
    if constexpr (kEarlyWords == 0) finish_values();
    Trial trial = Trial::too_large;
    if (Softmax::is_worth_trying(steps, index) && !(kTile.general() && problem_.modifiers.dropout.drops())) {
      trial = softmax_.template try_online_softmax<kEarlyWords>(scores, scale_, kTile.fp8 && may_fall_, weights_, [&] {
        if constexpr (kEarlyWords > 0) finish_values();
      });
    }
    const bool falls = kTile.fp8 && trial == Trial::too_small;
    if (trial != Trial::fits) {
      Factors rescale;
      if (softmax_.online_softmax(scores, scale_, falls || Softmax::is_scouting(steps, index), falls, rescale))
        rescale_acc(rescale);
      drop(scores, work_tile, index);
      weights_.pack(scores);
    }
    accumulates_ = !promoted_.is_due(index);
    if (!accumulates_ || falls) {
      promoted_.take(acc_);
      may_fall_ = !falls || !accumulates_;
      if (accumulates_) {  // for the warpgroup, which a warp cannot change alone
        clear(acc_);
        acc_.pin();
      }
    }
  }

  __device__ __forceinline__ void start_gemms(Scores& scores) {
    K::wait_full(steps_);
    wait_for_turn();
    gpu::wgmma_begin();
    multiply_keys(scores);
    multiply_values();
    end_turn();
  }

  __device__ __forceinline__ void finish_scores(Scores& scores, const WorkTile& work_tile, int index) {
    const ListedStep step = listed(work_tile, index);
    gpu::wgmma_wait<1>();
    scores.pin();
    K::release(steps_);
    if (index == 0) Q::release(work_tiles_++);
    if constexpr (kTile.general()) {
      gpu::wgmma_wait<0>();  // the modifiers need the registers of the previous weights
      acc_.pin();
      general(work_tile, step).apply(scores, step.reads_mask);
    } else {
      if constexpr (kTile.scoring == Scoring::capped) apply_cap(scores, cap_);
      if (!unmasked_.contains(index)) [[unlikely]]
        apply_score(scores, work_tile, warp_row_, index);
    }
  }

  __device__ __forceinline__ ListedStep listed(const WorkTile& work_tile, int index) const {
    return kTile.general() ? lists_.at(work_tile.first_entry, index) : ListedStep{};
  }
  __device__ __forceinline__ GeneralForwardStep general(const WorkTile& work_tile, ListedStep step) const {
    return {problem_.modifiers, work_tile, warp_row_, work_tile.first_key + (step.index * kTile.keys)};
  }
  __device__ __forceinline__ void drop(Scores& weights, const WorkTile& work_tile, int index) const {
    if constexpr (kTile.general()) general(work_tile, listed(work_tile, index)).drop(weights);
  }

  __device__ __forceinline__ void wait_for_turn() const {
    if (kTakesTurns) gpu::sync_threads(1 + index_, 2 * gpu::kWarpgroupThreads);
  }
  __device__ __forceinline__ void end_turn() const {
    if (kTakesTurns) gpu::signal_threads(index_ + 1 == kTile.consumers ? 1 : 2 + index_, 2 * gpu::kWarpgroupThreads);
  }

  __device__ __forceinline__ void multiply_keys(Scores& scores) {
    // A single stage's descriptors never change, and ptxas would keep them all in registers.
    const int first_query = kTile.q_stages == 1 ? gpu::uniform(index_ * kGroupRows) : index_ * kGroupRows;
    ResidentOperand<kTile.pipeline(kQ), kDType>{}.template multiply<K>(scores, work_tiles_, first_query, steps_);
  }

  __device__ __forceinline__ void multiply_values() {
    gpu::multiply_from_registers<ValueFormat>(acc_, weights_, V::descriptor(V::slot_of(steps_ - 1), 0), accumulates_);
    gpu::wgmma_commit();
  }

  __device__ __forceinline__ void finish_values(bool has_values = true) {
    // For the next step. Waiting here also stops ptxas from putting the softmax after the wait for the GEMM.
    V::wait_full(steps_);
    gpu::wgmma_wait<0>();
    acc_.pin();
    if (has_values) V::release(steps_ - 1);
    ++steps_;
  }

  __device__ __forceinline__ void rescale_acc(const Factors& factors) {
    const auto multiply = [&](float& sum, int row, int) { sum *= factors[row]; };
    for_each_value(acc_, multiply);
    if constexpr (kTile.fp8) promoted_.multiply(factors);
    acc_.pin();
  }

  __device__ __forceinline__ Factors finish_unwritten() const {
    return finish_rows(problem_, WorkTiles::at(unwritten_), warp_row_, softmax_);
  }

  __device__ __forceinline__ void write(const Factors& factors) {
    const WorkTile& work_tile = WorkTiles::at(unwritten_);
    const Sequence& sequence = work_tile.sequence;
    promoted_.give_back(acc_);
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int query = work_tile.first_query + warp_row_ + own_row(row);
      const float factor = factors[row];
      const std::int64_t start = problem_.out.offset(sequence.index, work_tile.head, sequence.query_row + query);
      const int columns = query < sequence.queries ? problem_.v_dim : 0;
      if constexpr (!kTile.fp8) {
        write_row<kDType>(acc_, row, factor, problem_.out.data, start, columns);
      } else if (problem_.out.dtype == DType::fp16) {
        write_row<DType::fp16>(acc_, row, factor, problem_.out.data, start, columns);
      } else {
        write_row<DType::bf16>(acc_, row, factor, problem_.out.data, start, columns);
      }
    }
    WorkTiles::release(unwritten_);
  }

  const Problem& problem_;
  const StepLists& lists_;
  const SoftCap& cap_;
  int index_;
  int warp_row_;  // in the tile
  Accumulators& acc_;
  Weights& weights_;
  Softmax softmax_ = {};
  PromotedAccumulator<kTile> promoted_;
  UnmaskedSteps unmasked_;
  float scale_ = 1;
  unsigned work_tiles_ = 0;  // whose queries have been released
  unsigned steps_ = 0;       // finished, in all work tiles
  int unwritten_ = -1;       // the slot of the work tile whose accumulators these are
  bool accumulates_ = false;
  bool may_fall_ = false;  // the running max, which does so once between two promotions, since that step is slow
};

template <Tile kTile, Input kInput>
__device__ __forceinline__ void set_up(const Parameters& parameters) {
  gpu::prefetch_map(parameters.maps[kInput].descriptor);
  Stages<kTile.pipeline(kInput)>::init(1, kTile.consumers * gpu::kWarpgroupWarps);
}

template <std::size_t kIndex, DType kDType, int kThreads = kTiles[kIndex].threads()>
__global__ void __launch_bounds__(kThreads, 1) attention_forward(const __grid_constant__ Parameters parameters) {
  constexpr Tile kTile = kTiles[kIndex];
  const int warp = gpu::warp_index();
  if (warp < gpu::kWarpgroupWarps && gpu::elect_one()) {
    if (warp == kQ) set_up<kTile, kQ>(parameters);
    if (warp == kK) set_up<kTile, kK>(parameters);
    if (warp == kV) set_up<kTile, kV>(parameters);
    if (warp == kInputs) WorkTiles::init(kInputs + (kTile.consumers * gpu::kWarpgroupWarps));
    gpu::publish_barriers();
  }
  __syncthreads();
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();
  if (warp < gpu::kWarpgroupWarps) {
    gpu::shrink_registers<kTile.consumers == 2 ? 24 : 32>();
    if (warp == kQ) produce<kTile, kQ>(parameters);
    if (warp == kK) produce<kTile, kK>(parameters);
    if (warp == kV) produce<kTile, kV>(parameters);
    if (warp == kInputs) hand_out_work_tiles<kTile>(parameters);
  } else {
    gpu::grow_registers<kTile.consumers == 2 ? 240 : 160>();
    using Own = Consumer<kTile, kDType>;
    typename Own::Accumulators acc;
    typename Own::Weights weights;
    Own(parameters, warp - gpu::kWarpgroupWarps, acc, weights).run();
  }
}

template <std::size_t kIndex>
KernelFunction instance_of(DType dtype) {
  constexpr DType kFirst = kTiles[kIndex].fp8 ? DType::e4m3 : DType::fp16;
  constexpr DType kSecond = kTiles[kIndex].fp8 ? DType::e5m2 : DType::bf16;
  return dtype == kFirst ? attention_forward<kIndex, kFirst> : attention_forward<kIndex, kSecond>;
}

}  // namespace

KernelFunction instance(std::size_t tile, DType dtype) {
  return [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    return std::array{instance_of<kIndex>(dtype)...}[tile];
  }(std::make_index_sequence<kTiles.size()>{});
}

}  // namespace ridgeline::ops::attention::sm90::forward
