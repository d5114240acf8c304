#include <utility>

#include "kernel/warp.cuh"
#include "ops/attention/tiled/step_lists.h"
#include "ops/attention/tiled/work_tile_list.h"
#include "ops/steps.cuh"

namespace ridgeline::ops::attention {
namespace {

// Bits that say what a tile of the mask does to the scores that the window and the causal flag leave.
constexpr unsigned kShows = 1;
constexpr unsigned kChanges = 2;

struct MaskTiles {
  Problem problem;
  MaskTiling tile;
  MaskMatrices matrices;
  int down;
  int across;
  std::uint8_t* states = nullptr;  // [matrices, down, across]
  StepLists lists = {};

  MaskTiles(const Problem& of, const MaskTiling& tiling)
      : problem(of),
        tile(tiling),
        matrices(of, of.modifiers.mask),
        down(ceil_div(of.sequences.queries.length, tiling.queries)),
        across(ceil_div(of.sequences.keys.length, tiling.keys)) {}

  RIDGELINE_HOST_DEVICE int members() const { return tile.backward ? problem.group() : 1; }
  RIDGELINE_HOST_DEVICE int list_heads() const { return ceil_div(matrices.heads, members()); }
  RIDGELINE_HOST_DEVICE int work_tiles() const { return tile.backward ? across : down; }
  RIDGELINE_HOST_DEVICE std::int64_t most_steps() const {
    return std::int64_t{members()} * (tile.backward ? down : across);
  }
  RIDGELINE_HOST_DEVICE std::int64_t list_count() const {
    return std::int64_t{matrices.batch} * list_heads() * work_tiles();
  }
  RIDGELINE_HOST_DEVICE std::uint8_t* row_of(int matrix, int query_tile) const {
    return states + (((std::int64_t{matrix} * down) + query_tile) * across);
  }
};

constexpr int kScanWarps = 8;

// A warp's part of the block's tile. It stops once it has seen both bits, so most of a bias is never read here.
template <class Element>
__device__ __forceinline__ unsigned scan_rows(const MaskTiles& tiles, const Element* elements) {
  constexpr int kRowsAtOnce = 4;
  const Heads& mask = tiles.problem.modifiers.mask;
  const Sequence sequence = tiles.problem.sequences.at(0);
  const auto block = static_cast<int>(blockIdx.x);
  const int first_key = block % tiles.across * tiles.tile.keys;
  const int first = block / tiles.across % tiles.down * tiles.tile.queries;
  const int last = min(first + tiles.tile.queries, sequence.queries) - 1;
  const int matrix = block / tiles.across / tiles.down;
  const bool one_row = mask.row_stride == 0;
  const auto state_at = [&](int query, int key) -> unsigned {
    const KeyRange seen = one_row ? sequence.mask.seen_by_any(first, last) : sequence.mask.seen_by(query);
    const float bias = bias_of(
        elements[tiles.matrices.row_at(mask, matrix, query) + (min(key, sequence.mask.keys - 1) * mask.column_stride)]);
    const unsigned state = (bias == -INFINITY ? 0 : kShows) | (bias == 0 ? 0 : kChanges);
    return key >= seen.begin && key < seen.end ? state : 0;
  };

  unsigned state = 0;
  for (int row = first + (kRowsAtOnce * gpu::warp_index());
       row <= (one_row ? first : last) && state != (kShows | kChanges); row += kRowsAtOnce * kScanWarps) {
#pragma unroll 4
    for (int key = first_key + gpu::lane_index(); key < first_key + tiles.tile.keys; key += gpu::kWarpThreads) {
#pragma unroll
      for (int i = 0; i < kRowsAtOnce; ++i) state |= state_at(min(row + i, last), key);
    }
    state = __reduce_or_sync(gpu::kWholeWarp, state);
  }
  return state;
}

// A block takes a tile.
__global__ void __launch_bounds__(kScanWarps* gpu::kWarpThreads)
    attention_scan_mask(const __grid_constant__ MaskTiles tiles) {
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();
  unsigned state = 0;
  tiles.problem.modifiers.with_mask([&](const auto* elements) { state = scan_rows(tiles, elements); });
  const bool shows = __syncthreads_or(static_cast<int>(state & kShows)) != 0;
  const bool changes = __syncthreads_or(static_cast<int>(state & kChanges)) != 0;
  if (threadIdx.x == 0) tiles.states[blockIdx.x] = (shows ? kShows : 0) | (changes ? kChanges : 0);
}

// An item is a list.
struct WriteLists : MaskTiles {
  RIDGELINE_HOST_DEVICE std::int64_t items() const { return list_count(); }

  __device__ __forceinline__ void operator()(std::int64_t item, WarpLanes lanes) const {
    const auto list = static_cast<int>(item);
    const int own = list % work_tiles();
    const int head = list / work_tiles() % list_heads();
    const int sequence = list / work_tiles() / list_heads();
    ListedStep* const entries = lists.entries + lists.first(sequence, head, own);
    int count = 0;
    for (int first = 0; first < most_steps(); first += WarpLanes::kCount) {
      const int index = first + lanes.index;
      const int step = min(index, static_cast<int>(most_steps()) - 1);
      const int matrix = (sequence * matrices.heads) + (((head * members()) + (step % members())) % matrices.heads);
      const std::uint8_t* const row = row_of(matrix, tile.backward ? step / members() : own);
      const unsigned state = index == step ? row[tile.backward ? own : step] : 0;
      const unsigned shown = __ballot_sync(gpu::kWholeWarp, (state & kShows) != 0);
      if ((state & kShows) != 0) {
        unsigned turn = 0;
        for (int earlier = 0; tile.backward && earlier < own; ++earlier) turn += row[earlier] & kShows;
        entries[count + __popc(shown & ((1U << lanes.index) - 1))] = {index, turn, state / kChanges};
      }
      count += __popc(shown);
    }
    if (lanes.index != 0) return;
    if (count == 0 && !tile.backward) entries[count++] = {0, 0, 1};
    entries[-1] = {count, 0, 0};
  }
};

}  // namespace

bool MaskTiling::fits_32_bits(const Problem& problem) const {
  if (!problem.modifiers.has_mask()) return true;
  const MaskTiles tiles(problem, *this);
  const Heads& mask = problem.modifiers.mask;
  return std::in_range<int>(mask.row_stride) && std::in_range<int>(mask.column_stride) &&
         tiles.list_count() <= kMaxWorkTiles / (tiles.most_steps() + 1);
}

ListedSteps::ListedSteps(const Problem& problem, const MaskTiling& tile, const Context& context) {
  if (!problem.modifiers.has_mask()) return;
  MaskTiles tiles(problem, tile);
  const std::int64_t states = tiles.matrices.count() * tiles.down * tiles.across;
  if (states == 0) return;
  const auto list_entries = static_cast<int>(tiles.most_steps()) + 1;
  const int head_entries = tiles.work_tiles() * list_entries;
  lists_ = {nullptr, tiles.matrices.batch > 1 ? tiles.list_heads() * head_entries : 0,
            tiles.list_heads() > 1 ? head_entries : 0, list_entries};
  scratch_ = {context, {{lists_.entries, tiles.list_count() * list_entries}, {tiles.states, states}}};
  tiles.lists = lists_;
  gpu::launch(attention_scan_mask, {static_cast<unsigned>(states), kScanWarps * gpu::kWarpThreads}, context, tiles);
  launch_step(WriteLists{tiles}, context);
}

}  // namespace ridgeline::ops::attention
