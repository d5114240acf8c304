#include "ops/matmul/sm90/plan.h"

#include <algorithm>
#include <limits>

#include "ops/matmul/remembered.h"
#include "ops/matmul/sm90/cost.h"

namespace ridgeline::ops::matmul::sm90 {
namespace {

constexpr std::int64_t kMaxWorkTiles = std::int64_t{1} << 30;
constexpr auto kSharings = std::to_array<Sharing>({{1, 1}, {2, 1}, {1, 2}, {2, 2}, {4, 1}, {1, 4}, {4, 2}, {2, 4}});

// A small tile's pipeline leaves half of the SM to the next kernel. Operands that are larger than L2 need every stage,
// and so does a large cluster, whose blocks wait for each other.
int most_useful_stages(const Plan& plan, const Shape& shape, const DeviceFacts& device) {
  const Tile& tile = kTiles[plan.tile];
  if (!fits_l2(shape.operand_bytes(), device) || plan.sharing.is_large() || tile.blocks_per_sm() == 1)
    return kMaxStages;
  constexpr int kFewest = 5;  // with less, it loses more behind others' kernels than it gains behind our own
  const int half = (device.shared_bytes_per_sm / 2) - kReservedSharedBytes - tile.bookkeeping_bytes();
  return half / plan.stage_bytes < kFewest ? kMaxStages : std::min<int>(kMaxStages, half / plan.stage_bytes);
}

// The first loads queue behind what is prefetched. Only a block that starts beside the previous kernel's has time for
// all.
int steps_to_prefetch(const Plan& plan, const Shape& shape, const DeviceFacts& device) {
  constexpr double kMostOfAll = 5 << 20;
  constexpr double kMostOfSome = kMostOfAll / 2;
  if (plan.work_count > plan.clusters || plan.splits > 1 || shape.batch.count() > 1 || shape.copied_bytes > 0) return 0;
  const auto steps = static_cast<double>(shape.steps);
  const bool starts_early = kTiles[plan.tile].blocks_per_sm() == 2 &&
                            2 * (plan.shared_bytes + kReservedSharedBytes) <= device.shared_bytes_per_sm;
  if (starts_early && shape.operand_bytes() <= kMostOfAll) return static_cast<int>(shape.steps);
  return static_cast<int>(steps * std::min(kMostOfSome / shape.operand_bytes(), 1.0));
}

bool place_in_shared_memory(Plan& plan, const Shape& shape, const DeviceFacts& device) {
  const Tile& tile = kTiles[plan.tile];
  plan.a_bytes = (shape.a.k_major ? tile.rows : round_up(tile.rows, kBoxSide)) * kLineBytes;
  plan.stage_bytes = plan.a_bytes + (tile.columns * kLineBytes);

  // A block's last tile leaves through the pipeline's memory. The others need a buffer, since the next is loading by
  // then.
  const bool single_wave = plan.work_count == plan.clusters && !shape.sliced;
  const bool staged = !shape.four_byte_out && plan.splits == 1;
  const int patches = shape.sliced ? tile.first_half_patches() : tile.staged_patches();
  const int staging_bytes = staged && !single_wave ? tile.consumers * patches * kPatchBytes : 0;
  const int stages_for_last_tile = staged ? ceil_div(tile.rows, kPanelColumns) : 0;

  const int room = device.shared_bytes_per_block - tile.bookkeeping_bytes() - staging_bytes;
  plan.stages = std::min(room / plan.stage_bytes, most_useful_stages(plan, shape, device));
  if (plan.stages < 2) return false;  // a consumer holds one stage while it waits for the next
  if (single_wave)
    plan.stages = static_cast<int>(std::min<std::int64_t>(plan.stages, ceil_div(shape.steps, plan.splits)));

  plan.staging_offset = std::max(plan.stages, stages_for_last_tile) * plan.stage_bytes;
  plan.bookkeeping_offset = plan.staging_offset + staging_bytes;
  plan.shared_bytes = plan.bookkeeping_offset + tile.bookkeeping_bytes();
  return plan.shared_bytes <= device.shared_bytes_per_block;
}

// Every band reads all of the other operand. That is free while it stays in L2, and a narrow band is then fastest.
// Otherwise a wave should cover a square.
int band_for(const Plan& plan, const Shape& shape, const DeviceFacts& device) {
  constexpr int kWaveSide = 2048;
  const Tile& tile = kTiles[plan.tile];
  const bool band_of_rows = plan.sharing.runs_down();
  if (fits_l2(2 * shape.bytes_of(band_of_rows ? shape.n : shape.m), device)) return 2;
  return kWaveSide / (band_of_rows ? tile.rows : tile.columns);
}

// The others hold a stage while they wait for the first consumer, so it can lead by no more than the rest. It must also
// be unable to finish the next tile before they have come to wait, which short tiles would allow.
void set_leads(Plan& plan, const Shape& shape) {
  constexpr int kLongest = 4;
  if (shape.promotes) return;  // a promoting consumer cannot keep the tensor cores busy alone
  plan.last_lead = std::min(kLongest, plan.stages - 1);
  plan.lead = shape.steps / plan.splits >= plan.stages ? plan.last_lead : 0;
}

// They spare L2, but start late and leave SMs idle. With work for several waves, larger tiles spare it as much. Whole
// lines gain less: over a short run L2 merges their reads by itself, and from DRAM they come too slowly to strain it.
bool may_gain_from_large_clusters(const Plan& plan, const Shape& shape, const DeviceFacts& device) {
  const bool whole_lines = std::min(shape.a.alignment, shape.b.alignment) == kLineBytes;
  // A block loads only the rows that a k-major operand has, but sharing it means loading the missing ones as zeros.
  const Tile& tile = kTiles[plan.tile];
  if (plan.sharing.a > 1 && shape.a.k_major && 2 * shape.m <= tile.rows) return false;
  if (plan.sharing.b > 1 && shape.b.k_major && 2 * shape.n <= tile.columns) return false;
  if (whole_lines && !fits_l2(shape.operand_bytes(), device)) return false;
  return plan.work_count == plan.clusters && shape.steps / plan.splits >= (whole_lines ? 24 : 8);
}

std::optional<Plan> search(const Shape& shape, const DeviceFacts& device, std::optional<std::size_t> tile) {
  std::optional<Plan> best;
  double least = std::numeric_limits<double>::infinity();
  for (std::size_t index = 0; index < kTiles.size(); ++index) {
    if (tile && *tile != index) continue;
    for (const Plan& plan : plans_for_tile(shape, index, device)) {
      const double clocks = estimated_clocks(shape, plan, device);
      if (clocks < least) {
        least = clocks;
        best = plan;
        best->clocks = clocks;
      }
    }
  }
  return best;
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Plan& plan) {
  const Tile& tile = kTiles[plan.tile];
  stream << "tile " << tile.rows << 'x' << tile.columns << ", " << plan.stages << " stages";
  if (plan.sharing.blocks() == 2) stream << ", pairs share " << (plan.sharing.a == 2 ? 'a' : 'b');
  if (plan.sharing.is_large()) stream << ", clusters of " << plan.sharing.b << 'x' << plan.sharing.a;
  if (plan.splits > 1) stream << ", k in " << plan.splits << " parts";
  return stream;
}

std::optional<Plan> lay_out(const Shape& shape, const Choice& choice, const DeviceFacts& device) {
  const Tile& tile = kTiles[choice.tile];
  if (shape.extra_precision && !tile.has_extra_precisions()) return std::nullopt;
  if ((shape.promotes && !tile.can_promote()) || choice.splits > shape.steps) return std::nullopt;

  const std::int64_t rows = ceil_div(shape.m, tile.rows);
  const std::int64_t columns = ceil_div(shape.n, tile.columns);
  if (2 * columns <= choice.sharing.a || 2 * rows <= choice.sharing.b) return std::nullopt;
  const std::int64_t cluster_tiles = cluster_tiles_of(rows, columns, choice.sharing);
  if (shape.adds && !tile.can_add()) return std::nullopt;
  if (!shape.may_overlap() && cluster_tiles * choice.sharing.blocks() != rows * columns) return std::nullopt;
  const std::int64_t work_count = cluster_tiles * shape.batch.count() * choice.splits;
  if (work_count > kMaxWorkTiles) return std::nullopt;

  Plan plan{choice};
  plan.work_count = static_cast<int>(work_count);
  plan.clusters = std::min(plan.work_count, device.resident_clusters(choice.sharing.blocks()));
  if (choice.sharing.is_large() && !may_gain_from_large_clusters(plan, shape, device)) return std::nullopt;
  if (plan.clusters == 0 || !place_in_shared_memory(plan, shape, device)) return std::nullopt;
  plan.band = band_for(plan, shape, device);
  plan.prefetched_steps = steps_to_prefetch(plan, shape, device);
  set_leads(plan, shape);
  return plan;
}

Schedule schedule_of(const Shape& shape, const Plan& plan) {
  constexpr int kAlignment = 8;  // TMA starts only on 16 bytes along the contiguous index
  const Tile& tile = kTiles[plan.tile];
  const auto axis = [&](std::int64_t extent, int side, int alignment) {
    return TileAxis(extent, side, shape.may_overlap() ? alignment : side);
  };
  return {{.rows = axis(shape.m, tile.rows, shape.a.k_major ? 1 : kAlignment),
           .columns = axis(shape.n, tile.columns, kAlignment),
           .outer_batches = static_cast<int>(shape.batch.outer),
           .inner_batches = static_cast<int>(shape.batch.inner),
           .splits = plan.splits,
           .steps = static_cast<int>(shape.steps)},
          plan.sharing,
          plan.band};
}

std::vector<Plan> plans_for_tile(const Shape& shape, std::size_t tile, const DeviceFacts& device) {
  constexpr int kFewestStepsInASplit = 8;
  std::vector<Plan> plans;
  for (const Sharing sharing : kSharings) {
    const auto whole = lay_out(shape, {tile, sharing}, device);
    if (!whole) continue;
    plans.push_back(*whole);

    const std::int64_t to_fill_chip = device.resident_clusters(sharing.blocks()) / whole->work_count;
    const auto splits = static_cast<int>(std::min(to_fill_chip, shape.steps / kFewestStepsInASplit));
    if (splits < 2 || !shape.may_split) continue;
    if (const auto split = lay_out(shape, {tile, sharing, splits}, device)) plans.push_back(*split);
  }
  return plans;
}

std::optional<Plan> best_plan(const Shape& shape, const DeviceFacts& device, std::optional<std::size_t> tile) {
  return remembered(std::pair{shape, tile}, device, [&] { return search(shape, device, tile); });
}

}  // namespace ridgeline::ops::matmul::sm90
