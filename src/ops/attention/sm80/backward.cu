// The backward kernel on mma.sync. A block takes one work tile. Scores are worked out transposed, so that the weights
// and the scores' gradients are register operands for dv and dk. Only dq needs the other warps' keys, through shared
// memory. That takes a step's only barrier, which also frees its stage.
#include <cuda/atomic>
#include <utility>

#include "kernel/launch_order.cuh"
#include "kernel/shared_memory.cuh"
#include "ops/attention/sm80/head_rows.cuh"
#include "ops/attention/sm80/parameters.h"
#include "ops/attention/tiled/modifiers.cuh"

namespace ridgeline::ops::attention::sm80 {
namespace {

// It stays in shared memory, which spares the warps' registers.
struct SharedWorkTile : BackwardWorkTile {
  HeadRows<> q;  // these two of the first head, from the first query on
  HeadRows<> dout;
};
static_assert(sizeof(SharedWorkTile) <= kWorkTileBytes);

// One step's gradients of the scores, as [keys, queries] of patches. A patch is four matrices of 128 bytes, so neither
// its stores nor its loads conflict.
template <int kQueries>
struct SharedDscores {
  std::byte* start;

  __device__ __forceinline__ void store(int key, int query, const gpu::Patch& patch) const {
    auto* own = reinterpret_cast<std::uint32_t*>(at(key, query)) + gpu::lane_index();
#pragma unroll
    for (int i = 0; i < 4; ++i) own[gpu::kWarpThreads * ((2 * (i % 2)) + (i / 2))] = patch.words[i];
  }

  __device__ __forceinline__ gpu::Patch left_transposed(int key, int query) const {
    gpu::Patch patch;
    gpu::load_four_matrices_transposed(patch.words, gpu::shared_address(at(key, query)) + (16 * gpu::lane_index()));
    return patch;
  }

 private:
  __device__ __forceinline__ std::byte* at(int key, int query) const {
    return start + (((key * (kQueries / gpu::kPatchRows)) + query) * gpu::kPatchRows * gpu::kPatchBytes);
  }
};

template <BackwardTile kTile, DType kDType>
class BackwardWarp {
 public:
  __device__ __forceinline__ BackwardWarp(const BackwardParameters& parameters, const SharedWorkTile& work_tile)
      : parameters_(parameters), problem_(parameters.problem), work_tile_(work_tile) {}

  __device__ __forceinline__ void run() {
    if (const int steps = work_tile_.steps; steps > 0) run_steps(steps);
    const float scale = problem_.score.gradient_scale();
    const float kept = kTile.general ? GeneralBackwardStep::dv_scale<kDType>(problem_.modifiers.dropout) : 1;
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      rows_of(problem_.dv, strip).template write<kDType>(dv_[strip], {kept, kept}, problem_.v_dim, first_column());
      rows_of(problem_.dk, strip).template write<kDType>(dk_[strip], {scale, scale}, problem_.dim, first_column());
    }
  }

 private:
  static constexpr int kStrips = kTile.strips;
  static constexpr int kRows = kStrips * kStripRows;
  static constexpr int kDepth = kTile.dim / gpu::kPatchRows;
  static constexpr int kColumns = kTile.tiling().slice_columns();

  using Scores = gpu::Fragment<gpu::kPatchRows>;  // of one patch of queries
  using Accumulators = gpu::Fragment<kColumns>;
  using KeyTile = gpu::SharedTile<kTile.keys(), 2 * kTile.dim>;
  using QueryTile = gpu::SharedTile<kTile.queries, 2 * kTile.dim>;

  struct Stage {
    QueryTile q;
    QueryTile dout;
    float* terms;  // the log2 totals, and then the means
  };

  static __device__ __forceinline__ KeyTile keys(int first_row = 0) {
    return {gpu::shared_address(gpu::dynamic_shared_memory()) + (first_row * 2 * kTile.dim)};
  }
  static __device__ __forceinline__ SharedDscores<kTile.queries> dscores(unsigned step) {
    return {gpu::dynamic_shared_memory() + kTile.dscores_at() + (step % 2 * kTile.dscores_bytes())};
  }
  static __device__ __forceinline__ Stage stage(unsigned step) {
    std::byte* start = gpu::dynamic_shared_memory() + kTile.stages_at() + (step % kTile.stages * kTile.stage_bytes());
    const std::uint32_t address = gpu::shared_address(start);
    return {{address}, {address + QueryTile::kBytes}, reinterpret_cast<float*>(start + (2 * QueryTile::kBytes))};
  }

  __device__ __forceinline__ int first_key() const { return work_tile_.first_key + (gpu::fresh_warp_index() * kRows); }
  __device__ __forceinline__ int first_column() const { return kColumns < kTile.dim ? work_tile_.slice * kColumns : 0; }

  __device__ __forceinline__ HeadRows<> rows_of(const Heads& tensor, int strip = 0) const {
    return HeadRows<>::of_keys(tensor, work_tile_.sequence, work_tile_.kv_head, first_key() + (strip * kStripRows));
  }
  __device__ __forceinline__ ListedStep listed(int index) const {
    return parameters_.workspace.template step_at<kTile.general>(work_tile_, index);
  }
  __device__ __forceinline__ BackwardStep step_of(int index) const {
    return BackwardStep::of(work_tile_, listed(index).index, parameters_.group, kTile.queries,
                            parameters_.workspace.blocks);
  }

  // Steps count down.
  __device__ __forceinline__ void run_steps(int steps) {
    HeadRows<>::of_keys(problem_.k, work_tile_.sequence, work_tile_.kv_head, work_tile_.first_key)
        .template copy_to<kTile.threads()>(keys(), problem_.dim);
#pragma unroll 1
    for (int index = steps - 1; index >= steps - kTile.stages; --index)
      copy_queries(index, stage(index + kTile.stages));
    rows_of(problem_.v).load(values_, problem_.v_dim);
    if constexpr (kTile.keys_in_registers) rows_of(problem_.k).load(keys_, problem_.dim);
    gpu::wait_for_copies<kTile.stages - 1>();
    __syncthreads();
#pragma unroll 1
    for (int index = steps - 1; index >= 0; --index) {
      step(index);
      if (problem_.deterministic) wait_for_turn(index);
      gpu::wait_for_copies<kTile.stages - 2>();
      __syncthreads();
      if (problem_.deterministic && index + 1 < work_tile_.steps) end_turn(index + 1);
      add_dq(index);
      copy_queries(index - kTile.stages, stage(index));
    }
    gpu::wait_for_copies<0>();
    if (!problem_.deterministic) return;
    __syncthreads();
    end_turn(0);
  }

  // Past the last step it reads no rows. A branch round it would keep its arithmetic from hiding behind dq's GEMM.
  __device__ __forceinline__ void copy_queries(int index, const Stage& to) const {
    const auto [later_blocks, member] = parameters_.group.divide(listed(max(index, 0)).index);
    const auto copy = [&, row = later_blocks * kTile.queries, head = static_cast<unsigned>(member)](
                          HeadRows<> rows, const Heads& tensor, int dim, QueryTile tile) {
      rows.start += 2 * head * tensor.head_stride;
      if (index < 0) rows.count = 0;
      rows.from(row).template copy_to<kTile.threads()>(tile, dim);
    };
    copy(work_tile_.q, problem_.q, problem_.dim, to.q);
    copy(work_tile_.dout, problem_.dout, problem_.v_dim, to.dout);
    if (const unsigned own = 4 * threadIdx.x; own < 2 * kTile.queries) {
      const RowTerms& terms = parameters_.workspace.terms;
      const float* from = (own < kTile.queries ? terms.log2_totals : terms.means) +
                          (std::int64_t{step_of(max(index, 0)).block} * kTile.queries);
      gpu::copy_vector_async(gpu::shared_address(to.terms + own), from + (own % kTile.queries));
    }
    gpu::commit_copies();
  }

  __device__ __forceinline__ void step(int index) {
    const Sequence& sequence = work_tile_.sequence;
    const Mask mask = sequence.mask.transposed(sequence.queries);
    const int key = first_key();
    const int query = step_of(index).query;
    const KeyRange queries{query, query + kTile.queries};
    const bool masked = key + kRows > sequence.mask.keys || !mask.shows_all(key, key + kRows - 1, queries);
    if (masked && (key >= sequence.mask.keys || mask.hides_all(key, key + kRows - 1, queries))) {
#pragma unroll
      for (int i = 0; i < kStrips * kTile.queries / gpu::kPatchRows; ++i)
        dscores(index).store((gpu::fresh_warp_index() * kStrips) + (i % kStrips), i / kStrips, {});
      return;
    }
#pragma unroll
    for (int first = 0; first < kTile.queries / gpu::kPatchRows; ++first) take_patch(index, first, masked);
  }

  // `first` counts the step's patches of queries.
  __device__ __forceinline__ void take_patch(int index, int first, bool masked) {
    const auto [q, dout, terms] = stage(index);
    const float* log2_totals = terms + (first * gpu::kPatchRows) + first_own_column();

    Scores weights[kStrips] = {};
    gpu::multiply_patches<kDType, kDepth>(
        weights,
        [&](int strip, int depth) {
          return kTile.keys_in_registers ? keys_[strip][depth]
                                         : keys(gpu::fresh_warp_index() * kRows).left(strip, depth);
        },
        [&](int query, int depth) { return q.right(first + query, depth); });
    Scores gradients[kStrips] = {};  // of the weights, and then of the scores
    const auto multiply_values = [&, rows = dout] {
      gpu::multiply_patches<kDType, kDepth>(
          gradients, [&](int strip, int depth) { return values_[strip][depth]; },
          [&](int query, int depth) { return rows.right(first + query, depth); });
    };

    if constexpr (kTile.general) {
      static_assert(kStrips == 1);
      const gpu::Patch kept = to_general_weights(weights[0], index, first, log2_totals);
      multiply_along_queries(dv_, [&](int) { return kept; }, dout, first);
      multiply_values();
      for_each_score(weights, log2_totals + kTile.queries, [&](float weight, float mean, int, int i) {
        float& gradient = gradients[0].values[i];
        gradient = GeneralBackwardStep::gradient(problem_.modifiers.dropout, weight, gradient, mean);
      });
    } else {
#pragma unroll
      for (Scores& strip : weights) to_log2_weights(strip, problem_.score, log2_totals);
      if (masked) {
#pragma unroll
        for (int strip = 0; strip < kStrips; ++strip)
          hide_queries(weights[strip], work_tile_.sequence, first_key() + (strip * kStripRows),
                       step_of(index).query + (first * gpu::kPatchRows));
      }
      multiply_values();
      for_each_score(weights, log2_totals + kTile.queries, [&](float& weight, float mean, int strip, int i) {
        weight = quick_exp2(weight);
        float& gradient = gradients[strip].values[i];
        gradient = Score::gradient(weight, gradient, mean);
      });
      multiply_along_queries(dv_, [&](int strip) { return gpu::patch_of<kDType>(weights[strip], 0); }, dout, first);
    }
    multiply_along_queries(dk_, [&](int strip) { return gpu::patch_of<kDType>(gradients[strip], 0); }, q, first);
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip)
      dscores(index).store((gpu::fresh_warp_index() * kStrips) + strip, first,
                           gpu::patch_of<kDType>(gradients[strip], 0));
  }

  // Returns dv's operand.
  __device__ __forceinline__ gpu::Patch to_general_weights(Scores& dots, int index, int first,
                                                           const float* log2_totals) const {
    const BackwardStep step = step_of(index);
    const int column = first * gpu::kPatchRows;
    gpu::Patch patch;
    GeneralBackwardStep{{problem_.modifiers, work_tile_.sequence, step.head, first_key(), step.query + column},
                        problem_.score,
                        log2_totals,
                        parameters_.workspace.shifts_at(step.block, kTile.queries, column + first_own_column()),
                        listed(index).reads_mask != 0}
        .apply<kDType>(dots, [&](int i, std::uint32_t word) { patch.words[i] = word; });
    return patch;
  }

  // Calls use(score, its query's term, strip, index in the strip).
  template <class Use>
  static __device__ __forceinline__ void for_each_score(Scores (&scores)[kStrips], const float* terms, Use use) {
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      int i = 0;
      for_each_value(scores[strip],
                     [&](float& score, int, int column) { use(score, of_column(terms, column), strip, i++); });
    }
  }

  template <class PatchOf>
  __device__ __forceinline__ void multiply_along_queries(Accumulators (&acc)[kStrips], PatchOf patch_of, QueryTile rows,
                                                         int first) const {
    rows.start += 2 * first_column();
    gpu::multiply_patches<kDType, 1>(
        acc, [&](int strip, int) { return patch_of(strip); },
        [&](int column, int query) { return rows.right_transposed(first + query, column); });
  }

  // The warps divide a step's dq by columns, and where they outnumber its patches also by rows.
  __device__ __forceinline__ void add_dq(int index) const {
    constexpr BackwardTiling kTiling = kTile.tiling();
    constexpr int kAcross = kTile.warps < kColumns / gpu::kPatchRows ? kTile.warps : kColumns / gpu::kPatchRows;
    constexpr int kOwnColumns = kColumns / kAcross;
    constexpr int kOwnStrips = kTile.queries / kStripRows * kAcross / kTile.warps;
    static_assert(kTiling.piece_rows() == kTile.queries && kOwnColumns <= kPieceSide);
    const unsigned column = first_column() + (gpu::fresh_warp_index() % kAcross * kOwnColumns);
    const unsigned first_strip = kAcross < kTile.warps ? gpu::fresh_warp_index() / kAcross * kOwnStrips : 0;

    gpu::Fragment<kOwnColumns> dq[kOwnStrips] = {};
    gpu::multiply_patches<kDType, kTile.keys() / gpu::kPatchRows>(
        dq, [&](int strip, int key) { return dscores(index).left_transposed(key, first_strip + strip); },
        [&](int patch, int key) { return keys().right_transposed(key, (column / gpu::kPatchRows) + patch); });

    const int piece = (step_of(index).block * kTiling.block_pieces()) + (column / kPieceSide);
    float* acc =
        parameters_.workspace.pieces + (std::int64_t{piece} * kTiling.piece_floats()) +
        ((column % kPieceSide / 2 * kTiling.piece_threads()) + (first_strip * gpu::kWarpThreads) + gpu::lane_index());
#pragma unroll
    for (int i = 0; i < kOwnColumns / 2; ++i) {
#pragma unroll
      for (int strip = 0; strip < kOwnStrips; ++strip)
        atomicAdd(acc + (i * kTiling.piece_threads()) + (strip * gpu::kWarpThreads), dq[strip].values[i]);
    }
  }

  // A slice of a block of dq has the counter of its first piece.
  __device__ __forceinline__ cuda::atomic_ref<int, cuda::thread_scope_device> turns_of(const BackwardStep& step) const {
    return cuda::atomic_ref<int, cuda::thread_scope_device>(
        parameters_.workspace.turns[(step.block * kTile.tiling().block_pieces()) + (first_column() / kPieceSide)]);
  }

  __device__ __forceinline__ int turn_of(int index, const BackwardStep& step) const {
    return parameters_.workspace.template turn_of<kTile.general>(work_tile_, kTile.tiling(), index, step.query);
  }

  // One thread acts for the block in each of these, so a barrier lies between them and the additions.
  __device__ __forceinline__ void wait_for_turn(int index) const {
    if (threadIdx.x != 0) return;
    const BackwardStep step = step_of(index);
    const int turn = turn_of(index, step);
    for (int tries = 1 << 26; turns_of(step).load(cuda::memory_order_acquire) != turn;) {
      if (--tries == 0) __trap();
    }
  }

  __device__ __forceinline__ void end_turn(int index) const {
    if (threadIdx.x != gpu::kWarpThreads) return;
    const BackwardStep step = step_of(index);
    turns_of(step).store(turn_of(index, step) + 1, cuda::memory_order_release);
  }

  const BackwardParameters& parameters_;
  const BackwardProblem& problem_;
  const SharedWorkTile& work_tile_;
  gpu::Patch keys_[kStrips][kDepth];
  gpu::Patch values_[kStrips][kDepth];
  Accumulators dk_[kStrips] = {};
  Accumulators dv_[kStrips] = {};
};

template <std::size_t kIndex, DType kDType, int kThreads = kBackwardTiles[kIndex].threads(),
          int kBlocks = kBackwardTiles[kIndex].blocks>
__global__ void __launch_bounds__(kThreads, kBlocks)
    attention_backward(const __grid_constant__ BackwardParameters parameters) {
  constexpr BackwardTile kTile = kBackwardTiles[kIndex];
  const BackwardProblem& problem = parameters.problem;
  auto& work_tile = *reinterpret_cast<SharedWorkTile*>(gpu::dynamic_shared_memory() + kTile.work_tile_at());
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();
  if (threadIdx.x == 0) {
    // Nothing promises that blocks start in order, and a work tile may wait only for those that have started.
    const WorkTileList<BackwardWorkTile>& list = parameters.workspace.list;
    const BackwardWorkTile own =
        list.work_tiles[problem.deterministic ? atomicAdd(list.drawn, 1) : static_cast<int>(blockIdx.x)];
    const int head = own.kv_head * parameters.group.value();
    work_tile = {own, HeadRows<>::of_queries(problem.q, own.sequence, head, own.first_query),
                 HeadRows<>::of_queries(problem.dout, own.sequence, head, own.first_query)};
  }
  __syncthreads();
  if (work_tile.steps != kSkip) BackwardWarp<kTile, kDType>(parameters, work_tile).run();
}

}  // namespace

BackwardKernel backward_instance(std::size_t tile, DType dtype) {
  return [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    const BackwardKernel fp16[] = {attention_backward<kIndex, DType::fp16>...};
    const BackwardKernel bf16[] = {attention_backward<kIndex, DType::bf16>...};
    return dtype == DType::fp16 ? fp16[tile] : bf16[tile];
  }(std::make_index_sequence<kBackwardTiles.size()>{});
}

}  // namespace ridgeline::ops::attention::sm80
