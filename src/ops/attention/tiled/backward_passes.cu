// The two memory-bound passes around a backward kernel.
#include "kernel/launch_order.cuh"
#include "kernel/reduce.cuh"
#include "ops/attention/scalar_backward.h"
#include "ops/attention/tiled/backward.h"
#include "ops/attention/tiled/fragments.cuh"
#include "ops/steps.cuh"

namespace ridgeline::ops::attention {
namespace {

constexpr int kMostThreads = 256;
constexpr int kRowLanes = 4;

struct PassParameters {
  BackwardProblem problem;
  Workspace workspace;
  BackwardTiling tile;
  TileOrder order;
};

template <class Element>
__device__ __forceinline__ float dot(const Element* x, const Element* y) {
  struct alignas(16) Vector {
    Element values[kVectorColumns];
  };
  const Vector xs = *reinterpret_cast<const Vector*>(x);
  const Vector ys = *reinterpret_cast<const Vector*>(y);
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kVectorColumns; ++i) sum += static_cast<float>(xs.values[i]) * static_cast<float>(ys.values[i]);
  return sum;
}

// `index` counts the blocks of queries of all heads.
template <class Element>
__device__ __forceinline__ void write_terms(const PassParameters& parameters, int index, const Blocks::Place& place) {
  const auto& [problem, workspace, tile, order] = parameters;
  const auto thread = static_cast<int>(threadIdx.x);
  const int head = index / workspace.blocks;
  const int first_row = problem.sequences.queries.begin(place.sequence) + place.row;
  for (int query = thread / kRowLanes; query < tile.queries; query += kMostThreads / kRowLanes) {
    const auto row_of = [&](const Heads& tensor) {
      return static_cast<const Element*>(tensor.data) + tensor.offset(place.sequence, head, first_row + query);
    };
    const int columns = query < place.rows ? problem.v_dim : 0;
    gpu::Sums<1> sum{};
#pragma unroll 4
    for (int column = thread % kRowLanes * kVectorColumns; column < columns; column += kRowLanes * kVectorColumns) {
      sum.values[0] += dot(row_of(problem.dout) + column, row_of(problem.out) + column);
    }
    sum = sum.over_lanes(kRowLanes);
    if (thread % kRowLanes != 0) continue;
    RowTerm term;
    if (query < place.rows) term = RowTerm::of(problem, place.sequence, head, first_row + query, sum.values[0]);
    workspace.terms.set((std::int64_t{index} * tile.queries) + query, term);
  }
}

template <class Element>
__global__ void __launch_bounds__(kMostThreads)
    attention_backward_prepare(const __grid_constant__ PassParameters parameters) {
  const auto& [problem, workspace, tile, order] = parameters;
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();
  workspace.list.write(order, [&](const TileOrder::Entry& entry) {
    return listed_work_tile(parameters.problem, parameters.tile, entry, parameters.workspace.steps);
  });

  const auto index = static_cast<int>(blockIdx.x);
  if (index >= problem.heads * workspace.blocks) return;
  const auto thread = static_cast<int>(threadIdx.x);
  const std::int64_t first_piece = std::int64_t{index} * tile.block_pieces();
  auto* sums = reinterpret_cast<float4*>(workspace.pieces + (first_piece * tile.piece_floats()));
  const Blocks::Place place = problem.sequences.query_blocks(tile.queries).locate(index % workspace.blocks);
  const int vectors =
      place.rows > 0 && tile.dq_sums == DqSums::cleared ? tile.block_pieces() * tile.piece_floats() / 4 : 0;
  for (int i = thread; i < vectors; i += static_cast<int>(blockDim.x)) sums[i] = {};
  if (thread < tile.block_pieces()) workspace.turns[first_piece + thread] = 0;
  write_terms<Element>(parameters, index, place);
}

template <class Vector>
__device__ __forceinline__ gpu::Fragment<kPieceSide> load_sums(const float* piece) {
  constexpr int kFloats = std::is_same_v<Vector, float4> ? 4 : 1;
  gpu::Fragment<kPieceSide> sums;
#pragma unroll
  for (int i = 0; i < sums.kValues / kFloats; ++i) {
    const Vector vector = reinterpret_cast<const Vector*>(piece)[(i * blockDim.x) + threadIdx.x];
    memcpy(&sums.values[kFloats * i], &vector, sizeof(vector));
  }
  return sums;
}

// A block to a piece.
template <DType kDType>
__global__ void __launch_bounds__(2 * kPieceSide)
    attention_backward_dq(const __grid_constant__ PassParameters parameters) {
  const auto& [problem, workspace, tile, order] = parameters;
  const auto piece = static_cast<int>(blockIdx.x % tile.block_pieces());
  const auto index = static_cast<int>(blockIdx.x / tile.block_pieces());
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();
  const Blocks::Place place = problem.sequences.query_blocks(tile.queries).locate(index % workspace.blocks);
  if (place.rows <= 0) return;

  const float* floats = workspace.pieces + (std::int64_t{blockIdx.x} * tile.piece_floats());
  gpu::Fragment<kPieceSide> sums = tile.vector_floats == 1 ? load_sums<float>(floats) : load_sums<float4>(floats);
  if (tile.dq_sums == DqSums::started_in_turn && workspace.turns[blockIdx.x] == 0) sums = {};  // they see no key

  const int first_row = problem.sequences.queries.begin(place.sequence) + place.row;
  const int column = kPieceSide * (piece % tile.pieces_across());
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const int query = (kPieceSide * (piece / tile.pieces_across())) + (kWarpRows * gpu::warp_index()) + own_row(row);
    write_row<kDType>(sums, row, problem.score.gradient_scale(), problem.dq.data,
                      problem.dq.offset(place.sequence, index / workspace.blocks, first_row + query) + column,
                      query < place.rows ? problem.dim - column : 0);
  }
}

// An item is a query.
struct RecountRows {
  BackwardProblem problem;
  RowTerms terms;
  int term_rows;

  RIDGELINE_HOST_DEVICE std::int64_t items() const { return problem.query_rows(); }

  __device__ __forceinline__ void operator()(std::int64_t item, WarpLanes lanes) const {
    const HeadRow place(problem.sequences.query_blocks(1), item);
    const std::int64_t at =
        terms.index_of(problem.sequences.query_blocks(term_rows), place.sequence, place.head, place.row);
    const RowTerm term = recounted(problem, {problem, place}, terms.at(at), lanes);
    __syncwarp();
    if (lanes.index == 0) terms.set(at, term);
  }
};

}  // namespace

void prepare(const BackwardProblem& problem, const BackwardTiling& tile, const Workspace& workspace,
             const Context& context) {
  const int threads = std::min(kRowLanes * tile.queries, kMostThreads);
  const int blocks = std::max(problem.heads * workspace.blocks, ceil_div(workspace.list.count, threads));
  if (blocks == 0) return;
  gpu::launch(
      problem.q.dtype == DType::fp16 ? attention_backward_prepare<__half> : attention_backward_prepare<__nv_bfloat16>,
      {static_cast<unsigned>(blocks), static_cast<unsigned>(threads)}, context,
      {problem, workspace, tile, tile_order(problem, tile)});
  if (problem.modifiers.adds_mask()) launch_step(RecountRows{problem, workspace.terms, tile.queries}, context);
}

void write_dq(const BackwardProblem& problem, const BackwardTiling& tile, const Workspace& workspace,
              const Context& context) {
  if (workspace.blocks == 0) return;
  gpu::launch(problem.q.dtype == DType::fp16 ? attention_backward_dq<DType::fp16> : attention_backward_dq<DType::bf16>,
              {static_cast<unsigned>(problem.heads * workspace.blocks * tile.block_pieces()),
               static_cast<unsigned>(tile.piece_threads())},
              context, {problem, workspace, tile, {}});
}

}  // namespace ridgeline::ops::attention
