// A warpgroup of the backward kernel that owns 64 keys, and keeps their dk and dv in registers.
#pragma once

#include "ops/attention/sm90/backward/parameters.h"
#include "ops/attention/sm90/pipelines.cuh"
#include "ops/attention/tiled/modifiers.cuh"

namespace ridgeline::ops::attention::sm90::backward {

using WorkTiles = WorkTilePipeline<WorkTile>;

template <Tile kTile>
__device__ __forceinline__ BackwardStep step_of(const Parameters& parameters, const WorkTile& work_tile, int index) {
  const ListedStep step = parameters.workspace.step_at<kTile.general>(work_tile, index);
  return BackwardStep::of(work_tile, step.index, parameters.group, kTile.queries(), parameters.workspace.blocks);
}

// Those of one stage of dout: the log2 totals, and then the means.
template <Tile kTile>
__device__ __forceinline__ float* terms_in(int slot) {
  return reinterpret_cast<float*>(gpu::dynamic_shared_memory() + kTile.terms_offset()) + (slot * 2 * kTile.queries());
}

// Where a consumer hands pieces of dq to its writer warp.
template <Tile kTile>
struct PiecePipeline {
  using First = Stages<kTile.pipeline(kFirstDq)>;

  static __device__ __forceinline__ gpu::SlotBarriers* barriers(int consumer) {
    return barriers_of(kFirstDq + consumer);
  }
  static __device__ __forceinline__ float* piece(int consumer) {
    return reinterpret_cast<float*>(First::box(consumer));
  }
};

// Scores are worked out transposed, so that the weights and the scores' gradients are register operands for dv and dk.
// Only dq needs the other warpgroup's keys, through shared memory. It is multiplied a step late, so that the two need
// not keep in step, and each uses the tensor cores during the other's arithmetic.
template <Tile kTile, DType kDType>
class Consumer {
 public:
  using Accumulators = gpu::Accumulator<kTile.tiling().slice_columns()>;

  // The accumulators are the caller's, since the compiler leaves in local memory an object that is used as often as
  // this.
  __device__ __forceinline__ Consumer(const Parameters& parameters, int warp, Accumulators& dk, Accumulators& dv)
      : parameters_(parameters), index_(warp / gpu::kWarpgroupWarps), warp_row_(kWarpRows * warp), dk_(dk), dv_(dv) {}

  __device__ __forceinline__ void run() {
    WorkTiles::for_each([&](const WorkTile& work_tile, int steps) {
      start(work_tile);
      if (steps > 0) run_steps(work_tile, steps);
      const BackwardProblem& problem = parameters_.problem;
      write(work_tile, dv_, problem.dv, problem.v_dim,
            kTile.general ? GeneralBackwardStep::dv_scale<kDType>(problem.modifiers.dropout) : 1);
      if (steps > 0) {
        if constexpr (kLateDq) finish_dq();
        K::release(work_tiles_++);
      }
      write(work_tile, dk_, problem.dk, problem.dim, problem.score.gradient_scale());
    });
  }

 private:
  static constexpr int kQueries = kTile.queries();
  static constexpr bool kLateDq = kTile.consumers == kStepPieces;  // a lone consumer has no registers for that

  using Q = Stages<kTile.pipeline(kQ)>;
  using Dout = Stages<kTile.pipeline(kDout)>;
  using K = Stages<kTile.pipeline(kK)>;
  using V = Stages<kTile.pipeline(kV)>;
  using Dscores = Stages<kTile.pipeline(kDscores)>;
  using AlongLines = gpu::OperandFormat<kDType>;
  using AcrossLines = gpu::OperandFormat<kDType, gpu::Major::mn, kQueries>;
  using Scores = gpu::Accumulator<kQueries>;
  using Operand = gpu::RegisterOperand<kDType, kQueries>;
  using Piece = gpu::Accumulator<kPieceSide>;

  __device__ __forceinline__ void start(const WorkTile& work_tile) {
    clear(dk_);
    clear(dv_);
    if constexpr (kTile.tiling().slices() > 1) first_piece_ = gpu::uniform(work_tile.slice) * kStepPieces;
    const Sequence& sequence = work_tile.sequence;
    const int first_key = work_tile.first_key + warp_row_;
    const KeyRange by_all =
        sequence.mask.transposed(sequence.queries).seen_by_all(first_key, first_key + kWarpRows - 1);
    unmasked_ = first_key + kWarpRows > sequence.mask.keys
                    ? UnmaskedSteps()
                    : UnmaskedSteps(by_all, work_tile.first_query, kQueries, parameters_.group.value());
  }

  __device__ __forceinline__ void run_steps(const WorkTile& work_tile, int steps) {
    K::wait_full(work_tiles_);
    if constexpr (!kTile.general) V::wait_full(work_tiles_);
    if constexpr (kLateDq) step</*kWithDq=*/false>(work_tile, --steps);
#pragma unroll 1
    for (int index = steps - 1; index >= 0; --index) {
      step<kLateDq>(work_tile, index);
      if constexpr (!kLateDq) finish_dq();
    }
  }

  // The dq is the previous step's.
  template <bool kWithDq>
  __device__ __forceinline__ void step(const WorkTile& work_tile, int index) {
    Scores scores;
    Scores gradients;  // of the weights, and then of the scores
    // Anew in each step, or ptxas would keep every descriptor that follows from it in a register.
    const int first_key = gpu::uniform(index_ * kGroupRows);
    Q::wait_full(steps_);
    multiply_along_dim<K, Q>(scores, first_key);
    Dout::wait_full(steps_);
    // The modifiers need the gradients' registers, so there that GEMM follows them.
    if constexpr (!kTile.general) multiply_along_dim<V, Dout>(gradients, first_key);

    gpu::wgmma_wait<kTile.general ? 0 : 1>();
    scores.pin();
    const float* terms = terms_in<kTile>(Dout::slot_of(steps_)) + first_own_column();
    Operand weights;
    if constexpr (kTile.general) {
      to_general_weights(scores, weights, work_tile, index, terms);
    } else {
      to_log2_weights(scores, parameters_.problem.score, terms);
      if (!unmasked_.contains(index)) [[unlikely]]
        mask(scores, work_tile, index);
      for_each_value(scores, [](float& score, int, int) { score = quick_exp2(score); });
    }
    scores.pin();
    // Waiting this early stops ptxas from putting the exponentials after the wait for the gradients.
    if constexpr (kWithDq) Dscores::wait_full(steps_ - 1);

    if constexpr (kTile.general) {
      V::wait_full(work_tiles_);  // here, it keeps ptxas from starting the GEMM among the modifiers
      multiply_along_dim<V, Dout>(gradients, gpu::uniform(index_ * kGroupRows));
    } else {
      weights.pack(scores);
    }
    gpu::wgmma_begin();
    multiply_along_queries<Dout>(dv_, weights);
    gpu::wgmma_commit();
    gpu::wgmma_wait<1>();

    gradients.pin();
    if (index == 0) V::release(work_tiles_);
    int i = 0;
    for_each_value(gradients, [&](float& gradient, int, int column) {
      const float weight = scores.values[i++];
      const float mean = of_column(terms + kQueries, column);
      gradient = kTile.general
                     ? GeneralBackwardStep::gradient(parameters_.problem.modifiers.dropout, weight, gradient, mean)
                     : Score::gradient(weight, gradient, mean);
    });
    Operand dscores;
    dscores.pack(gradients);

    Piece dq;
    gpu::wgmma_begin();
    if constexpr (kWithDq) multiply_dq(dq, index_);
    gpu::wgmma_commit();
    multiply_along_queries<Q>(dk_, dscores);
    gpu::wgmma_commit();
    store(dscores);

    // This also tells the other warps that the slot they fill next has been read.
    gpu::wgmma_wait<1>();
    dv_.pin();
    __syncwarp();
    if (gpu::lane_index() == 0) Dscores::barriers()[Dscores::slot_of(steps_)].full.arrive();
    Dout::release(steps_);
    if constexpr (kWithDq) hand_over(dq, steps_ - 1);

    gpu::wgmma_wait<0>();
    dk_.pin();
    Q::release(steps_++);
  }

  template <class Keys, class Queries>
  __device__ __forceinline__ void multiply_along_dim(Scores& product, int first_key) const {
    gpu::wgmma_begin();
#pragma unroll
    for (int box = 0; box < kTile.pipeline(kQ).boxes; ++box) {
      product.template multiply_async<AlongLines, AlongLines>(
          Keys::descriptor(Keys::slot_of(work_tiles_), box, first_key),
          Queries::descriptor(Queries::slot_of(steps_), box),
          /*accumulate=*/box > 0);
    }
    gpu::wgmma_commit();
  }

  template <class Queries>
  __device__ __forceinline__ void multiply_along_queries(Accumulators& acc, const Operand& operand) const {
    gpu::multiply_from_registers<AcrossLines>(
        acc, operand, Queries::descriptor(Queries::slot_of(steps_), kTile.piece_column(first_piece_)),
        /*accumulate=*/true);
  }

  // From the scores' gradients of the last finished step.
  __device__ __forceinline__ void multiply_dq(Piece& dq, int piece) const {
    const int slot = Dscores::slot_of(steps_ - 1);
#pragma unroll
    for (int key = 0; key < kTile.keys(); key += kGroupRows) {
      dq.multiply_async<AcrossLines, AcrossLines>(
          Dscores::descriptor(slot, kTile.piece_row(piece), key),
          K::descriptor(K::slot_of(work_tiles_), kTile.piece_column(first_piece_ + piece), key),
          /*accumulate=*/key > 0);
    }
  }

  __device__ __forceinline__ void finish_dq() {
    Dscores::wait_full(steps_ - 1);
#pragma unroll
    for (int own = 0; own < kStepPieces; own += kTile.consumers) {
      Piece dq;
      gpu::wgmma_begin();
      multiply_dq(dq, index_ + own);
      gpu::wgmma_commit();
      gpu::wgmma_wait<0>();
      hand_over(dq, kLateDq ? steps_ - 1 : own);
    }
  }

  __device__ __forceinline__ void to_general_weights(Scores& dots, Operand& kept, const WorkTile& work_tile, int index,
                                                     const float* terms) const {
    const Workspace& workspace = parameters_.workspace;
    const BackwardStep step = step_of<kTile>(parameters_, work_tile, index);
    GeneralBackwardStep{{parameters_.problem.modifiers, work_tile.sequence, gpu::uniform(step.head),
                         work_tile.first_key + warp_row_, gpu::uniform(step.query)},
                        parameters_.problem.score,
                        terms,
                        workspace.shifts_at(step.block, kQueries, first_own_column()),
                        gpu::uniform(workspace.step_at<true>(work_tile, index).reads_mask) != 0}
        .apply<kDType>(dots, [&](int i, std::uint32_t word) { kept.set(i, word); });
  }

  __device__ __forceinline__ void mask(Scores& scores, const WorkTile& work_tile, int index) const {
    const int first_key = work_tile.first_key + warp_row_;
    hide_queries(scores, work_tile.sequence, first_key,
                 work_tile.first_query + (parameters_.group.divide(index).quotient * kQueries));
  }

  // A line for each key, swizzled as TMA would.
  __device__ __forceinline__ void store(const Operand& dscores) const {
    const auto lane = static_cast<unsigned>(gpu::lane_index());
    const std::uint32_t line =
        gpu::shared_address(Dscores::box(Dscores::slot_of(steps_))) + ((warp_row_ + (lane % 16)) * kLineBytes);
    const std::uint32_t first = line + (16 * ((lane / 16) ^ (lane % 8)));
#pragma unroll
    for (unsigned i = 0; i < Operand::kSteps; ++i)
      gpu::store_patch((first ^ (32 * (i % 4))) + (i / 4 * kTile.pipeline(kDscores).box_bytes()), dscores.words[i]);
    gpu::publish_shared_writes();
  }

  // `earlier` counts this consumer's earlier pieces, modulo 2.
  __device__ __forceinline__ void hand_over(Piece& dq, unsigned earlier) const {
    auto* vectors =
        reinterpret_cast<float4*>(PiecePipeline<kTile>::piece(index_)) + (threadIdx.x % gpu::kWarpgroupThreads);
    dq.pin();
    auto& [full, empty] = *PiecePipeline<kTile>::barriers(index_);
    empty.wait_unbounded((earlier + 1) % 2);
#pragma unroll
    for (int i = 0; i < Piece::kValues / 4; ++i) {
      const float* acc = &dq.values[4 * i];
      vectors[i * gpu::kWarpgroupThreads] = {acc[0], acc[1], acc[2], acc[3]};
    }
    gpu::publish_shared_writes();
    __syncwarp();
    if (gpu::lane_index() == 0) full.arrive();
  }

  __device__ __forceinline__ void write(const WorkTile& work_tile, const Accumulators& acc, const Heads& to, int dim,
                                        float factor) const {
    const Sequence& sequence = work_tile.sequence;
    const int column = kPieceSide * kTile.piece_column(first_piece_);
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int key = work_tile.first_key + warp_row_ + own_row(row);
      write_row<kDType>(acc, row, factor, to.data,
                        to.offset(sequence.index, work_tile.kv_head, sequence.key_row + key) + column,
                        key < sequence.mask.keys ? dim - column : 0);
    }
  }

  const Parameters& parameters_;
  int index_;
  int warp_row_;  // in the tile
  Accumulators& dk_;
  Accumulators& dv_;
  UnmaskedSteps unmasked_;
  int first_piece_ = 0;      // of the work tile's slice
  unsigned work_tiles_ = 0;  // finished, of those that had steps
  unsigned steps_ = 0;       // finished, in all work tiles
};

}  // namespace ridgeline::ops::attention::sm90::backward
