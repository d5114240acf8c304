// Decoding at the speed of memory. A block is one warp with its own pipeline of tiles, so no warp ever waits for
// another. Only where a KV head has more queries than a warp takes do several share a pipeline. schedule.h says which
// keys each block takes.
#include <utility>

#include "kernel/launch_order.cuh"
#include "ops/attention/decode/cache_reader.cuh"
#include "ops/attention/decode/kernels.h"
#include "ops/attention/decode/query_tile.cuh"
#include "ops/attention/decode/split_share.cuh"
#include "ops/attention/tiled/aligned_copies.h"
#include "runtime/cuda/launch.h"
#include "runtime/cuda/scratch.h"

namespace ridgeline::ops::attention::decode {
namespace {

template <bool kRagged, class Cache, class KvTile>
__device__ __forceinline__ void align_if_ragged(const Cache& cache, int stage, KvTile k_tile, KvTile v_tile,
                                                std::uint32_t overhangs) {
  if constexpr (kRagged) cache.align(stage, k_tile, v_tile, overhangs);
}

template <class Element, std::size_t kIndex, int kWarps = kTiles[kIndex].warps,
          int kBlocks = kWarps == 1 ? 4 : kTiles[kIndex].blocks_per_sm>
__global__ void __launch_bounds__(kWarps* gpu::kWarpThreads, kBlocks)
    decode_split(const __grid_constant__ Parameters parameters) {
  extern __shared__ __align__(128) std::byte shared[];
  constexpr Tile kTile = kTiles[kIndex];
  constexpr int kKeys = kTile.keys;
  constexpr int kStages = kTile.stages;
  using Attention = QueryTile<Element, kTile.dim, kKeys, kTile.general, kTile.fp8>;
  using Cache = CacheReader<std::conditional_t<kTile.fp8, std::byte, Element>, kTile.dim, kKeys / kWarps>;
  using KvTile = typename Attention::Cached;
  using QTile = typename Attention::Queries;
  const int warp = kWarps == 1 ? 0 : static_cast<int>(threadIdx.y);
  const auto start = static_cast<std::uint32_t>(__cvta_generic_to_shared(shared));
  const QTile q_tile{{start + (warp * QTile::kBytes)}};
  const auto k_tile = [&](int stage) {
    return KvTile{{start + (kWarps * QTile::kBytes) + (2 * stage * KvTile::kBytes)}};
  };
  const auto v_tile = [&](int stage) { return KvTile{{k_tile(stage).start + KvTile::kBytes}}; };
  const auto overhangs = [&](int stage) { return k_tile(kStages).start + (stage * kKeys * kOverhangBytes); };
  const auto own_part = [&](KvTile tile) { return typename Cache::Tile{{tile.start + (warp * Cache::Tile::kBytes)}}; };
  const auto sync_block = [] { kWarps == 1 ? __syncwarp() : __syncthreads(); };

  const Problem& problem = parameters.problem;
  const Plan& plan = parameters.plan;
  const int split = kWarps * static_cast<int>(blockIdx.x) / plan.split_warps;
  const int member = (kWarps * static_cast<int>(blockIdx.x) % plan.split_warps) + warp;
  const QueryRows rows(parameters, member);
  const QueryRows::Query own_query = rows[own_lane()];
  gpu::preload_parameters(parameters);
#if __CUDA_ARCH__ >= 900
  // Memory idles while the previous kernel ends. The lengths and pages may yet change, so this is only a guess.
  int early_tiles = plan.early_tiles;
  for_each_sequence(problem, plan, kKeys, split, [&](const SplitRange& range, int length, TileRange tiles) {
    Cache cache(problem, range.sequence, rows.kv_head(), problem.keys_read(length));
#pragma unroll 1
    for (int step = 0; step < tiles.count && early_tiles > 0; ++step, --early_tiles)
      cache.prefetch((kWarps * (tiles.first + step)) + warp);
  });
#endif
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();  // only now, since the merging kernel reads the lengths at once

  for_each_sequence(problem, plan, kKeys, split, [&](const SplitRange& range, int length, TileRange tiles) {
    Cache cache(problem, range.sequence, rows.kv_head(), problem.keys_read(length));
    const auto fill = [&](int stage, int step) {
      if (step < tiles.count) {
        if constexpr (kTiles[kIndex].ragged) {
          cache.copy_ragged(tiles.first + step, stage, k_tile(stage), v_tile(stage), overhangs(stage), parameters.dim,
                            parameters.v_dim);
        } else {
          cache.copy((kWarps * (tiles.first + step)) + warp, own_part(k_tile(stage)), own_part(v_tile(stage)));
        }
      }
      gpu::commit_copies();
    };
    if (tiles.count > 0) {
      const std::int64_t offset = problem.q.offset(range.sequence, own_query.head, own_query.token);
      q_tile.gather(static_cast<const Element*>(problem.q.data) + offset, rows.count(), problem.dim);
    }
#pragma unroll 1
    for (int stage = 0; stage < kStages; ++stage) fill(stage, stage);

    Attention queries(problem, rows, range.sequence, problem.mask_of(length));
    int stage = 0;
#pragma unroll 1
    for (int step = 0; step < tiles.count; ++step) {
      gpu::wait_for_copies<kStages - 1>();
      sync_block();
      align_if_ragged<kTiles[kIndex].ragged>(cache, stage, k_tile(stage), v_tile(stage), overhangs(stage));
      if (kTile.fp8 && step == 0) queries.prepare(q_tile);
      queries.attend(q_tile, (tiles.first + step) * kKeys, k_tile(stage), v_tile(stage));
      sync_block();
      fill(stage, step + kStages);
      stage = stage + 1 == kStages ? 0 : stage + 1;
    }

    const bool missing = cache.met_missing_page();
    if ((kWarps == 1 ? missing : __syncthreads_or(static_cast<int>(missing)) != 0) || !problem.holds_length(length))
      queries.spoil();
    queries.write(parameters, range, split, member);
  });
}

template <int kColumns>
bool has_vectors(const Heads& tensor, const Extents& extents, bool /*packed*/) {
  return tensor.has_vectors_of(16) && extents.dim % kColumns == 0;
}

template <class Element, std::size_t... kTile>
auto instance(std::size_t tile, std::index_sequence<kTile...> /*tiles*/) {
  return std::array{decode_split<Element, kTile>...}[tile];
}

}  // namespace

void run_sm80_split(const Problem& given, std::size_t tile, const Call& call) {
  const Plan plan = plan_for(given, kTiles[tile], call.device, call.context.batch_invariant);
  call.note(plan.splits, " splits of ", plan.split_warps);

  // A kernel moves as many columns of q and out at a time as a vector of the cache has.
  Problem problem = given;
  AlignedCopies copies(call.context, /*packed=*/false, kTiles[tile].fp8 ? has_vectors<16> : has_vectors<8>);
  copies.for_input(problem.q, problem.q_extents(), problem.q.dtype);
  copies.for_output(problem.out, problem.out_extents());
  problem.dim = round_up(problem.dim, kVectorColumns);
  problem.v_dim = round_up(problem.v_dim, 16 / size_of(problem.v.dtype));

  const std::int64_t slots = plan.splits > 1 ? 2 * plan.splits : 0;
  const std::int64_t rows = slots * plan.split_warps * plan.rows;
  Parameters parameters{problem, plan, nullptr, nullptr, given.dim, given.v_dim};
  const gpu::Scratch scratch(call.context, {{parameters.sums, rows * problem.v_dim}, {parameters.weights, rows}});

  constexpr auto kEach = std::make_index_sequence<kTiles.size() - kLatentTiles>{};
  const DType dtype = problem.q.dtype;
  const SplitKernel kernel = kTiles[tile].latent()  ? latent_instance(dtype, kTiles[tile].ragged)
                             : dtype == DType::fp16 ? instance<__half>(tile, kEach)
                                                    : instance<__nv_bfloat16>(tile, kEach);
  const dim3 threads(gpu::kWarpThreads, kTiles[tile].warps);
  gpu::launch(kernel, {static_cast<unsigned>(plan.warps() / kTiles[tile].row_tiles()), threads, plan.shared_bytes},
              call.context, parameters);
  if (plan.splits > 1) merge_splits(parameters, kTiles[tile].keys, call.context);
  copies.write_outputs_back();
}

}  // namespace ridgeline::ops::attention::decode
