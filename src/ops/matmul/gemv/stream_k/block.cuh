// A GEMV's block reads all of x for every few rows, which for many tokens is more than L2 can deliver. Here a tile has
// many rows, and k is split instead. A second kernel adds the parts up, and does whatever follows the layer.
#pragma once

#include <utility>

#include "kernel/gemm/gemv/operands.cuh"
#include "kernel/launch_order.cuh"
#include "kernel/reduce.cuh"
#include "ops/matmul/gemv/stream_k/steps.cuh"

namespace ridgeline::ops::matmul::gemv {

constexpr int kRowWarps = kTileRows / 16;
template <Format kFormat>
constexpr int kWarps = kRowWarps * halves_of(kFormat);  // that multiply

struct StreamParameters {
  StreamPlan plan;
  float* parts;  // [slots, tokens, a tile's rows]
  Problem problem;

  __device__ __forceinline__ float* part(int slot, int token) const {
    return parts + (((std::int64_t{slot} * problem.tokens) + token) * kTileRows);
  }
};

// Runs through a block's steps.
struct Cursor {
  int tile;
  int step;

  __device__ __forceinline__ void advance(const StreamPlan& plan) {
    if (++step < plan.steps) return;
    step = 0;
    ++tile;
  }
};

__device__ __forceinline__ void add_if(bool wanted, float* target, float value) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %2, 0; @p red.global.add.f32 [%0], %1;}" ::"l"(target), "f"(value),
               "r"(unsigned{wanted}));
}

// What a block does with its stages, however they are filled.
template <Format kFormat, int kTokens>
class StreamBlock {
 public:
  static constexpr int kBoxes = packing_of(kFormat);
  static constexpr int kStageBytes = WeightTile::kBytes + (kBoxes * TokenTile<kTokens>::kBytes);

  __device__ __forceinline__ explicit StreamBlock(const StreamParameters& common)
      : common_(common), plan_(common.plan) {
    const int begin = static_cast<int>(blockIdx.x) * plan_.block_steps;
    count_ = min(plan_.block_steps, plan_.all_steps() - begin);
    first_ = {begin / plan_.steps, begin % plan_.steps};
  }

  // The warps that multiply call this. start() waits for the previous kernel, next_stage() waits for a stage and gives
  // its address, and release() follows its use.
  template <class T, class Start, class NextStage, class Release>
  __device__ __forceinline__ void multiply(int index, Start start, NextStage next_stage, Release release) const {
    const WarpPlace warp =
        halves_of(kFormat) == 1 ? WarpPlace{index, 0} : WarpPlace{index % kRowWarps, index / kRowWarps};
    Step<T, kFormat, kTokens> step{warp};
    for_each_run([&](const Cursor& at, int count) { step.prefetch_scales(run_of(at, count)); });
    step.move_to(run_of(first_, 0));
    start();

    // Scales are loaded two steps ahead, since memory is so busy that one is too short.
    Cursor ahead = first_;
    int unloaded = count_;
    const auto load_scales = [&] {
      const auto scales = step.load_scales(unloaded-- > 0);
      ahead.advance(plan_);
      if (ahead.step == 0 && unloaded > 0) [[unlikely]]
        step.move_to(run_of(ahead, 0));
      return scales;
    };
    float acc[kTokens / 8][4] = {};
    auto next = load_scales();
    auto later = load_scales();
    for_each_run([&](const Cursor& at, int count) {
#pragma unroll(kFormat == Format::mxfp4 ? 2 : 1)  // which spares it the moves of its scales
      for (int left = count; left > 0; --left) {
        const auto scales = std::exchange(next, std::exchange(later, load_scales()));
        step.multiply(acc, next_stage(), scales);
        release();
      }
      store_and_clear(acc, static_cast<int>(blockIdx.x) + at.tile, warp);
    });
  }

 protected:
  static __device__ __forceinline__ int first_token() { return static_cast<int>(blockIdx.y) * kTokens; }
  static __device__ __forceinline__ std::byte* stage(int slot) {
    return gpu::dynamic_shared_memory() + (slot * kStageBytes);
  }

  // Calls visit(first, count) for the block's steps of each tile.
  template <class Visit>
  __device__ __forceinline__ void for_each_run(Visit visit) const {
    Cursor at = first_;
#pragma unroll 1
    for (int rest = count_; rest > 0; at = {at.tile + 1, 0}) {
      const int count = min(rest, plan_.steps - at.step);
      rest -= count;
      visit(at, count);
    }
  }

  __device__ __forceinline__ StepRun run_of(const Cursor& at, int count) const {
    const int layer = plan_.layer_of(at.tile);
    return {common_.problem, layer, at.tile - plan_.first_tiles[layer], at.step, count};
  }

  // Of two warps that share their rows, one adds to what the other has stored.
  __device__ __forceinline__ void store_and_clear(float (&acc)[kTokens / 8][4], int slot, WarpPlace warp) const {
    const int token = first_token() + (2 * (gpu::lane_index() % 4));
    float* const corner = common_.part(slot, token) + (16 * warp.rows) + (gpu::lane_index() / 4);
    const auto for_each_sum = [&](auto write) {
#pragma unroll
      for (int i = 0; i < kTokens / 2; ++i) {
        const int further = (i / 4 * 8) + (i % 2);
        write(token + further < common_.problem.tokens, corner + (further * kTileRows) + (i / 2 % 2 * 8),
              acc[i / 4][i % 4]);
        acc[i / 4][i % 4] = 0;
      }
    };
    if (warp.half == 0)
      for_each_sum(
          [](bool wanted, float* part, float sum) { gpu::store_element_if(wanted, part, __float_as_uint(sum)); });
    if constexpr (halves_of(kFormat) == 2) {
      asm volatile("bar.sync %0, 64;" ::"r"(warp.rows + 1) : "memory");
      if (warp.half == 1) for_each_sum([](bool wanted, float* part, float sum) { add_if(wanted, part, sum); });
    }
  }

  const StreamParameters& common_;
  const StreamPlan& plan_;
  int count_;
  Cursor first_;
};

// Queues multiply(parameters, call), and then the kernel that finishes its parts.
void run_stream(const Problem& problem, const Call& call, void (*multiply)(const StreamParameters&, const Call&));

}  // namespace ridgeline::ops::matmul::gemv
