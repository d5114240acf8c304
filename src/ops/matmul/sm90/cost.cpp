// The tensor and delivery rates are the hardware's. The other constants are fitted to the times of many plans on an
// H100 and an H200, over square, skinny, shallow and deep shapes.
#include "ops/matmul/sm90/cost.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace ridgeline::ops::matmul::sm90 {
namespace {

constexpr double kOutputsPerClock = 32;                // for one line of k
constexpr double kDeliveredBytesPerClock = 64 / 1.09;  // to one SM

double multiply_clocks(const Shape& shape, const Tile& tile) {
  const double clocks = (tile.rows + 1.5) * tile.columns / kOutputsPerClock;
  if (!shape.promotes) return clocks;
  // A lone consumer leaves the tensor cores idle while it adds.
  if (tile.consumers == 1) return clocks + 72 + (1.3 * tile.rows);
  return tile.panels() > 1 ? 1.045 * clocks : clocks;
}

// What one block asks of an operand in a step.
struct Fetch {
  double lines = 0;
  double straddling = 0;   // how much those suffer from lying across L2's, up to 1
  double clocks = 0;       // of TMA
  double last_clocks = 0;  // more in the last step
};

double straddling_of(int alignment, const Constants& clocks) {
  if (alignment == kLineBytes) return 0;
  return alignment >= 32 ? clocks.straddling_whole_sectors : 1;
}

double clipping_clocks(int present_bytes, const Constants& clocks) {
  return present_bytes < 32 ? clocks.tiny_line : clocks.clipped_line;
}

// TMA is slow to fill in zeros, whether for the end of a line or for lines past the operand's end.
Fetch fetch_of(const Lines& source, std::int64_t extent, int tile_extent, int sharers, double waves, const Shape& shape,
               const Constants& clocks) {
  const double share = 1.0 / sharers;
  const auto present = static_cast<int>(std::min<std::int64_t>(extent, tile_extent));
  const bool tiles_shift_lines = !source.k_major && extent > tile_extent;
  const int alignment = tiles_shift_lines ? std::gcd(source.alignment, 2 * tile_extent) : source.alignment;
  const int box = source.k_major ? 1 : kBoxSide;

  Fetch fetch{share * round_up(present, box), straddling_of(alignment, clocks)};
  fetch.clocks = fetch.lines * (2 + (alignment < 32 ? clocks.ragged_line : 0));
  if (sharers > 1 || !source.k_major)
    fetch.clocks += ((share * round_up(tile_extent, box)) - fetch.lines) * clocks.absent_line;
  if (present % box != 0) {  // in the last tile
    const auto tiles = static_cast<double>(ceil_div(extent, tile_extent));
    fetch.clocks += share * box * clipping_clocks(2 * (present % box), clocks) / std::min(tiles, waves);
  }
  if (source.k_major && shape.missing_bytes > 0)
    fetch.last_clocks = fetch.lines * clipping_clocks(kLineBytes - shape.missing_bytes, clocks) * clocks.clipped_k;
  return fetch;
}

// Where an operand's lines are short, several lie in one of L2's, and all the blocks that read it queue for that.
double crowded_clocks(const Lines& source, std::int64_t extent, std::int64_t readers, const Shape& shape,
                      const Constants& clocks) {
  const std::int64_t short_k = shape.steps == 1 ? kLineBytes - shape.missing_bytes : kLineBytes;
  const std::int64_t bytes = source.k_major ? short_k : 2 * extent;
  if (bytes >= kLineBytes || shape.batch.count() > 1) return 0;
  const double line = source.k_major ? clocks.crowded_row : clocks.crowded_column;
  return static_cast<double>(readers) * line * (bytes > 32 && bytes % 32 != 0 ? clocks.crowded_ragged : 1);
}

double step_clocks(const Shape& shape, const Plan& plan, const Fetch& a, const Fetch& b, double busy,
                   const Constants& clocks) {
  const double straddled = (a.lines * a.straddling) + (b.lines * b.straddling);
  const double arrival = plan.sharing.is_large()
                             ? std::max({plan.stage_bytes * clocks.multicast_byte,
                                         busy * (a.lines + b.lines) * clocks.multicast_line, clocks.multicast_step})
                             : plan.stage_bytes / kDeliveredBytesPerClock;
  const double delivery = std::max(arrival, a.clocks + b.clocks + (busy * clocks.straddling_line * straddled));
  const double step = slower_of(multiply_clocks(shape, kTiles[plan.tile]), delivery);
  if (ceil_div(shape.steps, plan.splits) <= plan.stages) return step;
  const double straddling = clocks.stage_latency + (plan.sharing.blocks() == 1 ? 0 : clocks.pair_latency);
  const double aligned = plan.prefetched_steps == shape.steps ? clocks.l2_latency : clocks.dram_latency;
  const double latency = straddled == 0 ? aligned : straddling;
  return slower_of(step, latency / plan.stages);
}

// A model's operands come from DRAM. Where it sets the pace, blocks that read the same lines apart fetch some twice.
double dram_clocks(const Shape& shape, const Plan& plan, const DeviceFacts& device, const Constants& clocks) {
  const Tile& tile = kTiles[plan.tile];
  const auto read = [&](std::int64_t rows, std::int64_t readers, int sharers) {
    return shape.bytes_of(rows) * (readers > sharers ? 1 + clocks.second_reading : 1);
  };
  const double bytes = read(shape.m, ceil_div(shape.n, tile.columns), plan.sharing.a) +
                       read(shape.n, ceil_div(shape.m, tile.rows), plan.sharing.b) + (clocks.written * shape.outputs());
  return reading_clocks(bytes, plan.clusters * plan.sharing.blocks(), device, clocks);
}

// For repacking, and for adding the parts of a split.
double other_kernels_clocks(const Shape& shape, const Plan& plan, const DeviceFacts& device, const Constants& clocks) {
  const double output = (clocks.split_sum * plan.splits) + (shape.stored_across ? clocks.across_sum : 0);
  const auto copied = static_cast<double>(shape.copied_bytes);
  const double byte = clocks.repacked_byte + (fits_l2(2 * copied, device) ? 0 : clocks.repacked_dram_byte);
  return (plan.splits > 1 ? clocks.split + (shape.outputs() * output) : 0) +
         (copied > 0 ? clocks.repack + (copied * byte) : 0);
}

double store_clocks(const Shape& shape, const Tile& tile, const Constants& clocks) {
  const auto rows = static_cast<double>(std::min<std::int64_t>(shape.m, tile.rows));
  const double lines = rows * tile.columns / kPanelColumns;
  if (!shape.stored_by_threads && shape.stored_across) return lines * clocks.across_mapped_line;
  if (!shape.stored_by_threads) return shape.n % 16 == 0 ? 0 : lines * clocks.ragged_stored_line;
  const int patches_of_a_warp =
      ceil_div(tile.first_half_patches(), 4) + ceil_div(tile.patches() - tile.first_half_patches(), 4);
  return (lines * (shape.stored_across ? clocks.across_stored_line : clocks.thread_stored_line)) +
         (std::min(rows, 16.0) * patches_of_a_warp * clocks.thread_stored_latency);
}

}  // namespace

// SMs come in pairs, which memory serves unevenly while some have two blocks and others one.
double reading_clocks(double bytes, int blocks, const DeviceFacts& device, const Constants& clocks) {
  const double lone = 2 * blocks > device.sm_count ? 2.0 * (device.sm_count - blocks) / device.sm_count : 0;
  return bytes * (1 + (lone * clocks.lone_block)) * clocks.dram_second / device.memory_rate;
}

double estimated_clocks(const Shape& shape, const Plan& plan, const DeviceFacts& device, const Constants& clocks) {
  const Tile& tile = kTiles[plan.tile];
  const double area = tile.rows * tile.columns;
  const double blocks_per_sm = 1.0 * plan.sharing.blocks() / device.sm_count;
  const double busy = plan.clusters * blocks_per_sm;
  const double waves = ceil_div(plan.work_count, plan.clusters);
  const auto steps = static_cast<double>(ceil_div(shape.steps, plan.splits));

  const Fetch a = fetch_of(shape.a, shape.m, tile.rows, plan.sharing.a, waves, shape, clocks);
  const Fetch b = fetch_of(shape.b, shape.n, tile.columns, plan.sharing.b, waves, shape, clocks);
  const double share_of_a = shape.bytes_of(shape.m) / shape.operand_bytes();
  double step = step_clocks(shape, plan, a, b, busy, clocks);
  // Over a long run blocks drift apart and stop sharing their trips to L2, mostly for the larger operand.
  if (waves * steps > 32) step += busy * 0.225 * std::lerp(b.lines, a.lines, share_of_a);
  const auto readers = [&](std::int64_t tiles, int sharers) {
    return std::min<std::int64_t>(tiles, device.sm_count) / sharers;
  };
  step += crowded_clocks(shape.a, shape.m, readers(ceil_div(shape.n, tile.columns), plan.sharing.a), shape, clocks) +
          crowded_clocks(shape.b, shape.n, readers(ceil_div(shape.m, tile.rows), plan.sharing.b), shape, clocks);
  if (plan.sharing.is_large()) step += plan.sharing.blocks() * clocks.large_step;
  if (plan.stages < 4 && steps > 3) step *= 1.04;

  // A last wave that is not full runs a little faster.
  const double full_waves = std::lerp(waves, std::max(plan.work_count * blocks_per_sm, 1.0), 0.22);
  double loop =
      (full_waves * steps * step) + ((waves - 1) * (clocks.next_tile + (0.083 * area)) * (plan.lead > 0 ? 0.6 : 1));
  loop += waves * (a.last_clocks + b.last_clocks + (plan.splits > 1 ? 0 : store_clocks(shape, tile, clocks)));
  loop = slower_of(loop, dram_clocks(shape, plan, device, clocks));
  if (shape.stored_by_threads && !fits_l2(2 * shape.outputs(), device))
    loop = slower_of(loop, 2 * shape.outputs() * clocks.dram_thread_stored_byte);

  const bool awkward = a.straddling + b.straddling > 0 || shape.missing_bytes > 0;
  const double start_and_end = clocks.start + (clocks.start_of_full_chip * busy) + (clocks.last_output * area) -
                               (plan.prefetched_steps > 0 ? clocks.prefetch_gain : 0) +
                               (clocks.first_line * (a.lines + b.lines)) +
                               (plan.sharing.blocks() == 1 ? 0 : clocks.pair_start);
  return loop + start_and_end + (awkward ? clocks.awkward_start : 0) +
         other_kernels_clocks(shape, plan, device, clocks);
}

}  // namespace ridgeline::ops::matmul::sm90
