#include "ops/attention/decode/plan.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

#include "runtime/text.h"

namespace ridgeline::ops::attention::decode {
namespace {

bool is_ragged(const Problem& problem) {
  return !problem.k.has_vectors_of(16) || !problem.v.has_vectors_of(16) ||
         (problem.dim | problem.v_dim) * size_of(problem.k.dtype) % 16 != 0;
}

std::int64_t rows_of_kv_head(const Problem& problem) { return std::int64_t{problem.group()} * problem.queries(); }

// Those of the best block for a cache that this tile takes.
int best_row_tiles(const Problem& problem, const Tile& tile) {
  if (tile.ragged || tile.latent()) return 1;
  const std::int64_t wanted = ceil_div(rows_of_kv_head(problem), kTileRows);
  return wanted > 2 ? 4 : wanted > 1 ? 2 : 1;
}

// The schedule's line is never longer than this. A window may start anywhere in a tile.
std::int64_t highest_cost(const Problem& problem, const Tile& tile) {
  const int keys = std::min(problem.capacity(), problem.sequences.left + 1 + problem.queries() + tile.keys);
  return std::int64_t{problem.batch()} * TileRange::covering({0, keys}, tile.keys).cost();
}

// Enough that one more block does not fit. Blocks that start while another kernel is ending would otherwise crowd onto
// the SMs that it leaves first.
int shared_bytes_to_admit(int blocks, const DeviceFacts& device) {
  constexpr int kGranule = 128;
  return round_up((device.shared_bytes_per_sm / (blocks + 1)) + 1, kGranule) - kReservedSharedBytes;
}

// Of keys, and as many of values: what memory delivers while the previous kernel ends. More of an e4m3 cache is slower.
constexpr int kEarlyElementsPerSm = 32 * 1024;

// Gives up a few splits if the shares then end where sequences of one length do. A split that crosses from one sequence
// to the next drains its pipeline on the way, and leaves more to merge.
void align_shares(Plan& plan, int batch) {
  const auto granule = static_cast<int>(std::bit_floor(static_cast<unsigned>(std::max(plan.splits / batch, 1))));
  const int splits = granule * ceil_div(batch, ceil_div(batch, plan.splits));
  if (16 * splits < 15 * plan.splits) return;
  plan.splits = splits;
  plan.granule = granule;
}

// Each sequence starts a share, and all shares are of one size, so its own length decides where it is cut.
Plan with_fixed_shares(Plan plan, const Problem& problem, const Tile& tile) {
  constexpr int kShareKeys = 512;
  plan.least_share = plan.granule = kShareKeys / tile.keys;
  const std::int64_t splits = problem.batch() * ceil_div(highest_cost(problem, tile) / problem.batch(), plan.granule);
  if (2 * splits * plan.split_warps * plan.rows > std::numeric_limits<int>::max() / round_up(problem.v_dim, 16))
    fail<Unsupported>("attention_decode: the cache is too large to be batch-invariant; pass a shorter slice of it");
  plan.splits = static_cast<int>(splits);
  plan.shared_bytes = tile.shared_bytes();
  return plan;
}

}  // namespace

std::string name_of(const Tile& tile) {
  if (tile.latent()) return tile.ragged ? "sm80_latent_ragged" : "sm80_latent";
  if (tile.warps > 1)
    return concat("sm80_split_", tile.warps * kTileRows, "_rows_", tile.fp8 ? "e4m3_" : "", 'd', tile.dim);
  if (tile.ragged) return concat("sm80_split_ragged_", tile.fp8 ? "e4m3_" : "", 'd', tile.dim);
  return concat("sm80_split_", tile.fp8 ? "e4m3_" : tile.general ? "general_" : "", 'd', tile.dim);
}

Objection why_not_split(const Problem& problem, const Tile& tile) {
  if (tile.fp8 != is_fp8(problem.k.dtype)) return cannot("it is for another dtype of cache");
  if (tile.latent() && !problem.is_latent()) return cannot("it takes values that are the first columns of the keys");
  if (!tile.ragged && is_ragged(problem))
    return cannot("it needs a contiguous dim, and addresses, dims and other strides in multiples of 16 bytes");
  if (tile.ragged && !is_ragged(problem)) return cannot("it is for a cache that is not aligned");
  if (tile.row_tiles() > 1 && rows_of_kv_head(problem) <= kTileRows) return cannot("it is for more queries");
  if (!tile.fp8 && tile.warps == 1 && !tile.ragged && tile.general != problem.modifiers.any())
    return cannot("it is for other scores");
  const Tile& narrowest =
      *std::ranges::find_if(kTiles, [&](const Tile& other) { return other.dim >= problem.widest_dim(); });
  if (tile.dim != narrowest.dim) return cannot("it is for another head dim");
  constexpr std::int64_t kLimit = 1 << 30;
  if (std::int64_t{problem.heads} * problem.queries() > kLimit || highest_cost(problem, tile) > kLimit) {
    return cannot("it takes up to 2^30 queries in a sequence, and 2^30 tiles of keys in all");
  }
  return tile.row_tiles() == best_row_tiles(problem, tile) ? Objection{} : slower("it suits another number of queries");
}

Plan plan_for(const Problem& problem, const Tile& tile, const DeviceFacts& device, bool batch_invariant) {
  const int head_rows = problem.group() * problem.queries();
  Plan plan{.row_tiles = round_up(ceil_div(head_rows, kTileRows), tile.row_tiles()),
            .rows = std::min(head_rows, kTileRows)};
  plan.split_warps = problem.kv_heads * plan.row_tiles;
  if (batch_invariant) return with_fixed_shares(plan, problem, tile);

  const int blocks_per_sm =
      std::min(device.shared_bytes_per_sm / (tile.shared_bytes() + kReservedSharedBytes), tile.blocks_per_sm);
  const int resident_splits = std::max(device.sm_count * blocks_per_sm * tile.row_tiles() / plan.split_warps, 1);
  plan.splits = std::min(resident_splits, ceil_div(static_cast<int>(highest_cost(problem, tile)), kSmallestShare));
  plan.early_tiles = tile.ragged ? 0 : kEarlyElementsPerSm / (blocks_per_sm * tile.keys * tile.dim);
  align_shares(plan, problem.batch());
  plan.shared_bytes = std::max(tile.shared_bytes(), shared_bytes_to_admit(blocks_per_sm, device));
  return plan;
}

}  // namespace ridgeline::ops::attention::decode
