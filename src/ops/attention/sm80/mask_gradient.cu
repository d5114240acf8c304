// dmask, on every card. A block takes a tile, and works its scores out again for each sequence and head that shares it.
// So the sum repeats, and needs neither atomics nor scratch.
#include "kernel/launch_order.cuh"
#include "ops/attention/sm80/head_rows.cuh"
#include "ops/attention/tiled/backward.h"
#include "ops/attention/tiled/modifiers.cuh"
#include "runtime/cuda/launch.h"

namespace ridgeline::ops::attention {
namespace {

constexpr int kSide = kMaskGradientSide;
constexpr int kThreads = gpu::kWarpThreads * kSide / kWarpRows;
constexpr int kColumns = 64;  // of a head, in one step

using Scores = gpu::Fragment<kSide>;
using sm80::HeadRows;

struct MaskGradientParameters {
  BackwardProblem problem;
  RowTerms terms;
  int term_rows;  // of a block of the terms
};

// products = queries * keys', over `dim` columns. The whole block calls this.
template <DType kDType>
__device__ __forceinline__ void multiply(Scores (&products)[1], HeadRows<> queries, HeadRows<> keys, int dim) {
  using Tile = gpu::SharedTile<kSide, 2 * kColumns>;
  __shared__ __align__(128) std::byte shared[Tile::kBytes];
  const Tile tile{static_cast<std::uint32_t>(__cvta_generic_to_shared(shared))};
#pragma unroll 1
  for (; dim > 0; dim -= kColumns, queries.start += 2 * kColumns, keys.start += 2 * kColumns) {
    __syncthreads();
    keys.copy_to<kThreads>(tile, dim);
    gpu::commit_copies();
    gpu::Patch patches[1][kColumns / gpu::kPatchRows];
    queries.load(patches, dim);
    gpu::wait_for_copies<0>();
    __syncthreads();
    gpu::multiply_patches<kDType, kColumns / gpu::kPatchRows>(
        products, [&](int, int depth) { return patches[0][depth]; },
        [&](int key, int depth) { return tile.right(key, depth); });
  }
}

template <DType kDType>
__device__ __forceinline__ void add_head(Scores& sums, const MaskGradientParameters& parameters,
                                         const FragmentScore<false>& site) {
  const BackwardProblem& problem = parameters.problem;
  const auto product = [&](Scores(&products)[1], const Heads& of_queries, const Heads& of_keys, int dim) {
    multiply<kDType>(products, HeadRows<>::of_queries(of_queries, site.sequence, site.head, site.first_row),
                     HeadRows<>::of_keys(of_keys, site.sequence, site.head / problem.group(), site.first_column), dim);
  };
  Scores logits[1] = {};
  product(logits, problem.q, problem.k, problem.dim);
  site.scale_and_cap(logits[0], problem.score);
  site.add_alibi(logits[0]);
  site.apply_mask(logits[0]);
  site.hide_unseen(logits[0]);

  Scores dweights[1] = {};
  product(dweights, problem.dout, problem.v, problem.v_dim);
  site.for_each_dropped(dweights[0], [](float& dweight) { dweight = 0; });
  const auto term_of = [&](int row) {
    const int query = min(site.first_row + own_row(row), site.sequence.queries - 1);
    return parameters.terms.at(parameters.terms.index_of(problem.sequences.query_blocks(parameters.term_rows),
                                                         site.sequence.index, site.head, query));
  };
  const RowTerm terms[] = {term_of(0), term_of(1)};
  int i = 0;
  for_each_value(sums, [&](float& sum, int row, int) {
    sum += Score::gradient(terms[row].weight(logits[0].values[i]),
                           dweights[0].values[i] * problem.modifiers.dropout.scale, terms[row].mean);
    ++i;
  });
}

template <DType kDType>
__global__ void __launch_bounds__(kThreads, 2)
    attention_mask_gradient(const __grid_constant__ MaskGradientParameters parameters) {
  const BackwardProblem& problem = parameters.problem;
  const int queries = problem.sequences.queries.length;
  const int keys = problem.sequences.keys.length;
  const auto block = static_cast<int>(blockIdx.x);
  const int across = ceil_div(keys, kSide);
  const int down = ceil_div(queries, kSide);
  const int first_key = block % across * kSide;
  const int first_query = block / across % down * kSide;
  const int first_row = first_query + (kWarpRows * gpu::warp_index());
  const int matrix = block / across / down;
  const MaskMatrices matrices(problem, problem.dmask);
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();

  Scores sums = {};
  matrices.for_each_sharer(problem, matrix, [&](int index, int head) {
    const Sequence sequence = problem.sequences.at(index);
    if (sequence.mask.hides_all(first_query, first_query + kSide - 1, {first_key, first_key + kSide})) return;
    add_head<kDType>(sums, parameters, {problem.modifiers, sequence, head, first_row, first_key});
  });
  for_each_value(sums, [&](float sum, int row, int column) {
    const int query = first_row + own_row(row);
    const int key = first_key + first_own_column() + column;
    if (query < queries && key < keys)
      problem.dmask.store(matrices.row_at(problem.dmask, matrix, query) + (key * problem.dmask.column_stride), sum);
  });
}

}  // namespace

void write_mask_gradient(const BackwardProblem& problem, const RowTerms& terms, int term_rows, const Context& context) {
  if (problem.dmask.data == nullptr) return;
  gpu::launch(
      problem.q.dtype == DType::fp16 ? attention_mask_gradient<DType::fp16> : attention_mask_gradient<DType::bf16>,
      {static_cast<unsigned>(mask_gradient_tiles(problem)), kThreads}, context, {problem, terms, term_rows});
}

}  // namespace ridgeline::ops::attention
