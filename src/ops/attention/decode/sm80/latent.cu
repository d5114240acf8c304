// Latent attention (MLA), whose values are the first columns of its keys, so that a tile is read once for both. One
// warp has no registers for such heads. Four share a tile: each sums a part of every dot, and then takes a slice of the
// values.
#include "kernel/launch_order.cuh"
#include "kernel/shared_memory.cuh"
#include "ops/attention/decode/cache_reader.cuh"
#include "ops/attention/decode/query_tile.cuh"
#include "ops/attention/decode/split_share.cuh"

namespace ridgeline::ops::attention::decode {
namespace {

constexpr int kWarps = kLatentTile.warps;
constexpr int kKeys = kLatentTile.keys;
constexpr int kDepth = kLatentTile.dim / gpu::kPatchRows / kWarps;  // in patches, of a warp's part of a dot
constexpr int kSlice = kMaxLatentValueDim / kWarps;

using Keys = gpu::SharedTile<kKeys, kLatentTile.row_bytes()>;
using Dots = float[kKeys / 8][4];

struct Shared {
  std::byte stages[kLatentTile.stages][Keys::kBytes];
  float4 parts[kWarps][kKeys / 8][gpu::kWarpThreads];
};
static_assert(sizeof(Shared) == kLatentTile.shared_bytes());

template <class Element>
__device__ __forceinline__ void load_queries(gpu::Patch (&patches)[kDepth], const Problem& problem,
                                             const QueryRows& rows, int sequence) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const auto [head, token] = rows[min((own_lane() / 4) + (8 * half), rows.count() - 1)];
    const Element* const row = static_cast<const Element*>(problem.q.data) + problem.q.offset(sequence, head, token);
#pragma unroll
    for (int i = 0; i < 2 * kDepth; ++i) {
      const int column = (8 * ((2 * kDepth * static_cast<int>(threadIdx.y)) + i)) + (2 * (own_lane() % 4));
      patches[i / 2].words[(2 * (i % 2)) + half] =
          column < problem.dim ? *reinterpret_cast<const std::uint32_t*>(row + column) : 0;
    }
  }
}

// Every warp adds the parts in the same order, and so gets the same weights.
template <class Element>
__device__ __forceinline__ void multiply_keys(Dots& dots, const gpu::Patch (&queries)[kDepth], Keys keys,
                                              Shared& shared) {
  Dots part = {};
#pragma unroll
  for (int depth = 0; depth < kDepth; ++depth) {
#pragma unroll
    for (int patch = 0; patch < kKeys / gpu::kPatchRows; ++patch) {
      const auto [k] = keys.right(patch, (kDepth * static_cast<int>(threadIdx.y)) + depth);
      gpu::mma_16x8x16<Element>(part[2 * patch], queries[depth].words, {k[0], k[1]});
      gpu::mma_16x8x16<Element>(part[(2 * patch) + 1], queries[depth].words, {k[2], k[3]});
    }
  }
#pragma unroll
  for (int i = 0; i < kKeys / 8; ++i)
    shared.parts[threadIdx.y][i][own_lane()] = {part[i][0], part[i][1], part[i][2], part[i][3]};
  __syncthreads();
#pragma unroll
  for (const auto& of_warp : shared.parts) {
#pragma unroll
    for (int i = 0; i < kKeys / 8; ++i) {
      const auto four = __builtin_bit_cast(std::array<float, 4>, float4(of_warp[i][own_lane()]));
#pragma unroll
      for (int j = 0; j < 4; ++j) dots[i][j] += four[j];
    }
  }
}

template <class Element, bool kRagged>
__global__ void __launch_bounds__(gpu::kWarpThreads* kWarps, kLatentTile.blocks_per_sm)
    decode_latent(const __grid_constant__ Parameters parameters) {
  using Cache = CacheReader<Element, kLatentTile.dim, kKeys / kWarps>;  // of a warp's rows of each tile
  auto& shared = *reinterpret_cast<Shared*>(gpu::dynamic_shared_memory());
  const Problem& problem = parameters.problem;
  const int split = static_cast<int>(blockIdx.x) / parameters.plan.split_warps;
  const int member = static_cast<int>(blockIdx.x) % parameters.plan.split_warps;
  const auto warp = static_cast<int>(threadIdx.y);
  const QueryRows rows(parameters, member);
  const auto start_of = [&](unsigned step) { return gpu::shared_address(shared.stages[step % kLatentTile.stages]); };
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();

  for_each_sequence(problem, parameters.plan, kKeys, split, [&](const SplitRange& range, int length, TileRange tiles) {
    Cache cache(problem, range.sequence, rows.kv_head(), problem.keys_read(length));
    const auto fill = [&](int step) {
      if (step < tiles.count) {
        const int tile = (kWarps * (tiles.first + step)) + warp;
        const typename Cache::Tile own{{start_of(step) + (warp * Cache::Tile::kBytes)}};
        if constexpr (kRagged) {
          cache.copy_key_elements(tile, own, parameters.dim);
        } else {
          cache.copy_keys(tile, own);
        }
      }
      gpu::commit_copies();
    };
#pragma unroll 1
    for (int step = 0; step < kLatentTile.stages; ++step) fill(step);
    gpu::Patch queries[kDepth];
    load_queries<Element>(queries, problem, rows, range.sequence);

    QueryTile<Element, kSlice, kKeys, /*kGeneral=*/true> slice(problem, rows, range.sequence, problem.mask_of(length),
                                                               kSlice * warp);
#pragma unroll 1
    for (int step = 0; step < tiles.count; ++step) {
      gpu::wait_for_copies<kLatentTile.stages - 1>();
      __syncthreads();
      Dots dots = {};
      multiply_keys<Element>(dots, queries, {start_of(step)}, shared);
      slice.add_values(dots, (tiles.first + step) * kKeys, Keys{start_of(step) + (2 * kSlice * warp)});
      __syncthreads();
      fill(step + kLatentTile.stages);
    }

    if (__syncthreads_or(static_cast<int>(cache.met_missing_page())) != 0 || !problem.holds_length(length))
      slice.spoil();
    slice.write(parameters, range, split, member);
  });
}

}  // namespace

SplitKernel latent_instance(DType dtype, bool ragged) {
  if (dtype == DType::fp16) return ragged ? decode_latent<__half, true> : decode_latent<__half, false>;
  return ragged ? decode_latent<__nv_bfloat16, true> : decode_latent<__nv_bfloat16, false>;
}

}  // namespace ridgeline::ops::attention::decode
