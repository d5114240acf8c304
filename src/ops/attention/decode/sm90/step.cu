// A step's attention for a few or for short sequences, from the projections to the output. A cluster has one KV head of
// one sequence. Its warps take turns at the tiles of keys, which they fetch while the projections are still being made.
#include <bit>

#include "kernel/arch/sm90/cluster.cuh"
#include "ops/attention/decode/cache_reader.cuh"
#include "ops/attention/decode/new_heads.h"
#include "ops/attention/decode/query_tile.cuh"
#include "ops/attention/decode/sm90/step.h"
#include "ops/steps.cuh"

namespace ridgeline::ops::attention::decode::sm90 {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * gpu::kWarpThreads;
constexpr int kKeys = 16;
constexpr int kStages = 2;
constexpr int kMaxBlocks = 8;
constexpr int kMaxGroup = (2 * kWarps) - 2;  // a warp makes two new heads, of which k and v are the last

template <class T>
struct StepParameters : Parameters {
  HeadRecipe<T> recipes[3];
  const int* count;
  int first;
  int blocks;  // of a cluster
};

template <class T, int kDim>
struct Shared {
  static constexpr int kVectors = kDim / Part::kColumns;  // of a row

  union alignas(1024) {
    T tiles[kStages][2][kKeys][kDim];
    struct {
      float sums[kMaxGroup][kDim];
      gpu::ExpSum weights[kMaxGroup];
    };
  } warps[kWarps];
  T q[kTileRows][kDim];
  alignas(16) T new_rows[2][kDim];
  Part inbox[(kMaxGroup * kVectors) + kMaxBlocks];  // for each of the block's vectors, every block's part
};

// Joins the warps' results, first within each block and then across the cluster. Vectors go round the blocks.
template <class T, int kDim>
class Merge {
 public:
  __device__ __forceinline__ Merge(const StepParameters<T>& parameters, const QueryRows& rows)
      : problem_(parameters.problem), rows_(rows), blocks_(parameters.blocks), first_sink_(sink_for(first_vector())) {
    gpu::arrive_in_cluster();
  }

  __device__ __forceinline__ void run(Shared<T, kDim>& shared) const {
    gpu::wait_for_cluster();  // whose blocks have then all started
    __syncthreads();
    const int rank = gpu::rank_in_cluster();
    const int vectors = rows_.count() * kVectors;
    for (auto vector = static_cast<int>(threadIdx.x); vector < vectors; vector += kThreads) {
      Part parts[kWarps];
#pragma unroll
      for (int i = 0; i < kWarps; ++i)
        parts[i] = {shared.warps[i].weights[vector / kVectors],
                    reinterpret_cast<const gpu::Sums<Part::kColumns>*>(shared.warps[i].sums)[vector]};
      const int owner = vector & (blocks_ - 1);
      *static_cast<Part*>(__cluster_map_shared_rank(&shared.inbox[vector - owner + rank], owner)) = Part::of_all(parts);
    }
    __cluster_barrier_arrive();
    __cluster_barrier_wait();

    for (int vector = first_vector(); vector < vectors; vector += kThreads * blocks_) {
      Part parts[kMaxBlocks];
#pragma unroll
      for (int i = 0; i < kMaxBlocks; ++i) {
        if (i < blocks_) parts[i] = shared.inbox[vector - rank + i];
      }
      Part::of_all(parts).template write<T>(problem_, static_cast<int>(blockIdx.z), rows_[vector / kVectors],
                                            vector % kVectors * Part::kColumns,
                                            vector == first_vector() ? first_sink_ : sink_for(vector));
    }
  }

 private:
  static constexpr int kVectors = Shared<T, kDim>::kVectors;

  __device__ __forceinline__ int first_vector() const {
    return (static_cast<int>(threadIdx.x) * blocks_) + gpu::rank_in_cluster();
  }
  __device__ __forceinline__ gpu::ExpSum sink_for(int vector) const {
    return sink_of(problem_, rows_[min(vector / kVectors, rows_.count() - 1)].head);
  }

  const Problem& problem_;
  const QueryRows& rows_;
  int blocks_;
  gpu::ExpSum first_sink_;  // read while the previous kernel runs
};

template <class T, int kDim>
__global__ void __launch_bounds__(kThreads, 2) decode_step(const __grid_constant__ StepParameters<T> parameters) {
  using Tile = GatheredTile<kKeys, 2 * kDim>;
  auto& shared = *reinterpret_cast<Shared<T, kDim>*>(gpu::dynamic_shared_memory());
  const Problem& problem = parameters.problem;
  const int warp = gpu::warp_index();
  const int lane = gpu::lane_index();
  const int rank = gpu::rank_in_cluster();
  const auto kv_head = static_cast<int>(blockIdx.y);
  const auto sequence = static_cast<int>(blockIdx.z);
  const QueryRows rows(parameters, kv_head);
  const int group = rows.count();
  const auto tile_of = [&](int stage, int which) {
    return Tile{{gpu::shared_address(shared.warps[warp].tiles[stage][which])}};
  };
  const auto vector_in = [](auto& tile, int row, int vector) {
    return reinterpret_cast<std::byte*>(tile) + Tile::offset_of(row, vector % 8) + (16 * (vector & ~7));
  };

  const int length = problem.length_of(sequence);
  const int new_row = *parameters.count - parameters.first;
  const int new_key = new_row - problem.start_of(sequence);
  const auto which_of = [&](int item) { return min(max(item + 1 - group, 0), 2); };
  const auto new_head = [&](int item) {
    return NewHead<T, kDim, WarpLanes>(parameters.recipes[which_of(item)], sequence,
                                       item < group ? (kv_head * group) + item : kv_head, {lane});
  };
  NewHead<T, kDim, WarpLanes> heads[] = {new_head(warp), new_head(warp + kWarps)};
  const Merge<T, kDim> merge(parameters, rows);

  const KeyRange keys = problem.keys_read(length);
  const TileRange tiles = TileRange::covering(keys, kKeys);
  const int stride = kWarps * parameters.blocks;
  const int first_tile = tiles.first + (warp * parameters.blocks) + rank;
  const int end_tile = tiles.first + tiles.count;
  CacheReader<T, kDim, kKeys> cache(problem, sequence, kv_head, keys);
  const auto fill = [&](int stage, int tile) {
    if (tile < end_tile) cache.copy(tile, tile_of(stage, 0), tile_of(stage, 1));
    gpu::commit_copies();
  };
#pragma unroll 1
  for (int stage = 0; stage < kStages; ++stage) fill(stage, first_tile + (stage * stride));
  for (auto i = static_cast<int>(threadIdx.x); i < kTileRows * kDim / 8; i += kThreads)
    reinterpret_cast<uint4*>(shared.q)[i] = {};
  __syncthreads();
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();

  for (auto& head : heads) head.load();
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int item = warp + (i * kWarps);
    if (item >= group + 2) break;
    heads[i].finish([&](int column, T value) {
      T* const vector = item < group ? reinterpret_cast<T*>(vector_in(shared.q, item, column / 8))
                                     : &shared.new_rows[item - group][column & ~7];
      vector[column % 8] = value;
      if (item >= group && rank == 0)
        parameters.recipes[which_of(item)].store(sequence, kv_head, new_row, column, value);
    });
  }
  __syncthreads();

  QueryTile<T, kDim, kKeys> queries(problem, rows, sequence, problem.mask_of(length));
  int stage = 0;
#pragma unroll 1
  for (int tile = first_tile; tile < end_tile; tile += stride, stage ^= 1) {
    gpu::wait_for_copies<kStages - 1>();
    __syncwarp();
    if (new_key >= 0 && new_key / kKeys == tile && lane % 16 < kDim / 8) {  // it was not there to be fetched
      *reinterpret_cast<uint4*>(vector_in(shared.warps[warp].tiles[stage][lane / 16], new_key % kKeys, lane % 16)) =
          reinterpret_cast<const uint4*>(shared.new_rows[lane / 16])[lane % 16];
    }
    __syncwarp();
    queries.attend({{gpu::shared_address(shared.q)}}, tile * kKeys, tile_of(stage, 0), tile_of(stage, 1));
    __syncwarp();
    fill(stage, tile + (kStages * stride));
  }
  if (!problem.holds_length(length)) queries.spoil();
  queries.write_partial(shared.warps[warp].weights, shared.warps[warp].sums[0]);
  merge.run(shared);
}

template <class T, int kDim>
void launch(const Problem& problem, const NewToken& token, int blocks, const Context& context) {
  const StepParameters<T> parameters{
      {problem, {.row_tiles = 1}},
      {HeadRecipe<T>::of(token.q.value()), HeadRecipe<T>::of(token.k), HeadRecipe<T>::of(token.v)},
      static_cast<const int*>(token.count.data()),
      token.first,
      blocks};
  const dim3 grid(blocks, problem.kv_heads, problem.batch());
  gpu::launch(decode_step<T, kDim>, {grid, kThreads, sizeof(Shared<T, kDim>), blocks}, context, parameters);
}

}  // namespace

bool try_step(const Problem& problem, const NewToken& token, const Call& call) {
  constexpr int kMostBlockElements = 128 * 1024;  // of keys, beyond which the split kernel's use of every SM pays
  const std::size_t tile = problem.dim == 64 ? 0 : 1;
  const bool takes = (problem.dim == 64 || problem.dim == 128) && problem.group() <= kMaxGroup && !problem.paged() &&
                     problem.v_dim == problem.dim && problem.out.has_vectors_of(16) &&
                     !why_not_split(problem, kTiles[tile]);
  if (!takes || !call.device.runs(Backend::sm90) || call.context.backend == Backend::sm80 ||
      call.context.batch_invariant)
    return false;

  const int keys = std::min(problem.capacity(), problem.sequences.left + 1);
  const std::int64_t clusters = std::int64_t{problem.batch()} * problem.kv_heads;
  int blocks =
      std::min(static_cast<int>(std::bit_ceil(static_cast<unsigned>(ceil_div(keys, kWarps * kKeys)))), kMaxBlocks);
  while (blocks > 0 && (blocks > call.device.largest_cluster || call.device.resident_clusters(blocks) < clusters))
    blocks /= 2;
  // Blocks that fill their waves use every SM too, unless a few sequences are far longer than the rest.
  const bool fills = blocks <= 1 && clusters < 1 << 16 && 8 * clusters >= 7 * round_up(clusters, call.device.sm_count);
  if (fills) blocks = 1;
  if (blocks == 0 || keys / blocks > (fills ? 2 : 1) * kMostBlockElements / problem.dim) return false;

  const auto launches = problem.q.dtype == DType::fp16
                            ? std::array{launch<__half, 64>, launch<__half, 128>}
                            : std::array{launch<__nv_bfloat16, 64>, launch<__nv_bfloat16, 128>};
  launches[tile](problem, token, blocks, call.context);
  return true;
}

}  // namespace ridgeline::ops::attention::decode::sm90
