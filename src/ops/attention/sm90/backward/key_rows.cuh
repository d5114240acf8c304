// What a consumer warp of the backward kernel does for its 16 keys. Scores are worked out transposed, so that the
// weights and the scores' gradients are register operands for dv and dk.
#pragma once

#include "ops/attention/sm90/backward/parameters.h"
#include "ops/attention/sm90/pipelines.cuh"
#include "ops/attention/tiled/modifiers.cuh"

namespace ridgeline::ops::attention::sm90::backward {

using WorkTiles = WorkTilePipeline<WorkTile>;

template <Tile kTile>
__device__ __forceinline__ BackwardStep step_of(const Parameters& parameters, const WorkTile& work_tile, int index) {
  const ListedStep step = parameters.workspace.step_at<kTile.general()>(work_tile, index);
  return BackwardStep::of(work_tile, step.index, parameters.group, kTile.queries(), parameters.workspace.blocks);
}

// Those of one stage of dout: the log2 totals, and then the means.
template <Tile kTile>
__device__ __forceinline__ float* terms_in(int slot) {
  return reinterpret_cast<float*>(gpu::dynamic_shared_memory() + kTile.terms_offset()) + (slot * 2 * kTile.queries());
}

template <Tile kTile, DType kDType>
class KeyRows {
 protected:
  static constexpr int kQueries = kTile.queries();

  using Q = Stages<kTile.pipeline(kQ)>;
  using Dout = Stages<kTile.pipeline(kDout)>;
  using K = Stages<kTile.pipeline(kK)>;
  using V = Stages<kTile.pipeline(kV)>;
  using AcrossLines = gpu::OperandFormat<kDType, gpu::Major::mn, kQueries>;
  using Scores = gpu::Accumulator<kQueries>;
  using Operand = gpu::RegisterOperand<kDType, kQueries>;

  __device__ __forceinline__ KeyRows(const Parameters& parameters, int warp)
      : parameters_(parameters), warp_row_(kWarpRows * warp) {}

  __device__ __forceinline__ void start(const WorkTile& work_tile) {
    const Sequence& sequence = work_tile.sequence;
    const int first_key = work_tile.first_key + warp_row_;
    const KeyRange by_all =
        sequence.mask.transposed(sequence.queries).seen_by_all(first_key, first_key + kWarpRows - 1);
    unmasked_ = first_key + kWarpRows > sequence.mask.keys
                    ? UnmaskedSteps()
                    : UnmaskedSteps(by_all, work_tile.first_query, kQueries, parameters_.group.value());
  }

  __device__ __forceinline__ const float* terms() const {
    return terms_in<kTile>(Dout::slot_of(steps_)) + first_own_column();
  }

  // Turns the dots into the factors for to_gradients(). Plain ones are the weights, and the caller packs those.
  __device__ __forceinline__ void to_factors(Scores& dots, Operand& weights, const WorkTile& work_tile,
                                             int index) const {
    const float* const log2_totals = terms();
    if constexpr (kTile.general()) {
      general(work_tile, index).template apply<kDType>(dots, [&](int i, std::uint32_t word) { weights.set(i, word); });
    } else if constexpr (kTile.scoring == Scoring::capped) {
      apply_cap(dots, parameters_.cap);
      mask(dots, work_tile, index);
      const Score base_2 = parameters_.problem.score.in_base_2();
#pragma unroll
      for (int i = 0; i < Operand::kWords; ++i) {
        weights.set(i, gpu::operand_word<kDType>(i, [&](int at) {
                      float& capped = dots.values[at];
                      const float weight =
                          quick_exp2(base_2.logit_minus(capped, of_column(log2_totals, column_of(at))));
                      capped = weight * parameters_.cap.slope(capped);
                      return weight;
                    }));
      }
    } else {
      to_log2_weights(dots, parameters_.problem.score, log2_totals);
      mask(dots, work_tile, index);
      for_each_value(dots, [](float& score, int, int) { score = quick_exp2(score); });
    }
    dots.pin();
  }

  // From those of the weights to those of the scores.
  __device__ __forceinline__ void to_gradients(Scores& gradients, const Scores& factors) const {
    const float* const means = terms() + kQueries;
    int i = 0;
    for_each_value(gradients, [&](float& gradient, int, int column) {
      const float factor = factors.values[i++];
      const float mean = of_column(means, column);
      gradient = kTile.general()
                     ? GeneralBackwardStep::gradient(parameters_.problem.modifiers.dropout, factor, gradient, mean)
                     : Score::gradient(factor, gradient, mean);
    });
  }

  template <class Queries, int kWidth>
  __device__ __forceinline__ void multiply_along_queries(gpu::Accumulator<kWidth>& acc, const Operand& operand) const {
    gpu::multiply_from_registers<AcrossLines>(acc, operand, Queries::descriptor(Queries::slot_of(steps_), 0),
                                              /*accumulate=*/true);
    gpu::wgmma_commit();
  }

  __device__ __forceinline__ void write_dk(const WorkTile& work_tile, const gpu::Accumulator<kTile.dim>& dk) const {
    const BackwardProblem& problem = parameters_.problem;
    write(work_tile, dk, problem.dk, problem.dim, problem.score.gradient_scale());
  }

  __device__ __forceinline__ void write_dv(const WorkTile& work_tile, const gpu::Accumulator<kTile.v_dim>& dv) const {
    const BackwardProblem& problem = parameters_.problem;
    write(work_tile, dv, problem.dv, problem.v_dim,
          kTile.general() ? GeneralBackwardStep::dv_scale<kDType>(problem.modifiers.dropout) : 1);
  }

  const Parameters& parameters_;
  int warp_row_;             // in the tile
  unsigned work_tiles_ = 0;  // finished, of those that had steps
  unsigned steps_ = 0;       // finished, in all work tiles

 private:
  __device__ __forceinline__ GeneralBackwardStep general(const WorkTile& work_tile, int index) const {
    const Workspace& workspace = parameters_.workspace;
    const BackwardStep step = step_of<kTile>(parameters_, work_tile, index);
    return {{parameters_.problem.modifiers, work_tile.sequence, gpu::uniform(step.head),
             work_tile.first_key + warp_row_, gpu::uniform(step.query)},
            parameters_.problem.score,
            terms(),
            workspace.shifts_at(step.block, kQueries, first_own_column()),
            gpu::uniform(workspace.step_at<true>(work_tile, index).reads_mask) != 0};
  }

  __device__ __forceinline__ void mask(Scores& scores, const WorkTile& work_tile, int index) const {
    if (!unmasked_.contains(index)) [[unlikely]] {
      hide_queries(scores, work_tile.sequence, work_tile.first_key + warp_row_,
                   work_tile.first_query + (parameters_.group.divide(index).quotient * kQueries));
    }
  }

  template <int kWidth>
  __device__ __forceinline__ void write(const WorkTile& work_tile, const gpu::Accumulator<kWidth>& acc, const Heads& to,
                                        int dim, float factor) const {
    const Sequence& sequence = work_tile.sequence;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int key = work_tile.first_key + warp_row_ + own_row(row);
      write_row<kDType>(acc, row, factor, to.data, to.offset(sequence.index, work_tile.kv_head, sequence.key_row + key),
                        key < sequence.mask.keys ? dim : 0);
    }
  }

  UnmaskedSteps unmasked_;
};

}  // namespace ridgeline::ops::attention::sm90::backward
