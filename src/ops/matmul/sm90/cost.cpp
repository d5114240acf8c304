// The tensor and delivery rates are the hardware's. The other constants are fitted to the times of many plans on an
// H100, over square, skinny, shallow and deep shapes.
#include "ops/matmul/sm90/cost.h"

#include <algorithm>
#include <cmath>

namespace ridgeline::ops::matmul::sm90 {
namespace {

constexpr double kOutputsPerClock = 32;                // for one line of k
constexpr double kDeliveredBytesPerClock = 64 / 1.09;  // to one SM
constexpr double kDramBytesPerClock = 1700;

// Two limits that are nearly equal hinder each other, so this is a little over their maximum.
double slower_of(double x, double y) {
  const auto eighth_power = [](double value) {
    return (value * value * value * value) * (value * value * value * value);
  };
  return std::sqrt(std::sqrt(std::sqrt(eighth_power(x) + eighth_power(y))));
}

double multiply_clocks(const Shape& shape, const Tile& tile) {
  const double clocks = (tile.rows + 1.5) * tile.columns / kOutputsPerClock;
  if (!shape.promotes) return clocks;
  // A lone consumer leaves the tensor cores idle while it adds.
  if (tile.consumers == 1) return clocks + 72 + (1.3 * tile.rows);
  return tile.panels() > 1 ? 1.045 * clocks : clocks;
}

// The lines that one block asks for in a step.
struct Lines {
  double a;
  double b;
};

Lines lines_fetched(const Plan& plan) {
  const Tile& tile = kTiles[plan.tile];
  return {plan.sharing == Sharing::a ? tile.rows / 2.0 : tile.rows,
          plan.sharing == Sharing::b ? tile.columns / 2.0 : tile.columns};
}

// Ragged lines are limited by the rate at which TMA asks for them, and the others by the rate at which they arrive.
double load_clocks(const Shape& shape, const Plan& plan) {
  const Lines lines = lines_fetched(plan);
  const auto clocks_a_line = [](bool ragged) { return ragged ? 4.8 : 2; };
  return std::max(plan.stage_bytes / kDeliveredBytesPerClock,
                  (lines.a * clocks_a_line(shape.a_ragged)) + (lines.b * clocks_a_line(shape.b_ragged)));
}

// Over a long run blocks drift apart and stop sharing their trips to L2, mostly for the larger operand.
double l2_clocks(const Shape& shape, const Plan& plan) {
  const Lines lines = lines_fetched(plan);
  return 0.225 * std::lerp(lines.b, lines.a, shape.bytes_of(shape.m) / shape.operand_bytes());
}

}  // namespace

double estimated_clocks(const Shape& shape, const Plan& plan, const DeviceFacts& device, const Constants& clocks) {
  const Tile& tile = kTiles[plan.tile];
  const double area = tile.rows * tile.columns;
  const double blocks_per_sm = 1.0 * cluster_size(plan.sharing) / device.sm_count;
  const double busy = plan.clusters * blocks_per_sm;
  const double waves = ceil_div(plan.jobs, plan.clusters);
  const auto steps = static_cast<double>(ceil_div(shape.steps, plan.splits));

  double step =
      slower_of(multiply_clocks(shape, tile), load_clocks(shape, plan) + (shape.unfilled_lines * clocks.unfilled_line));
  if (shape.short_k) step += (tile.rows + tile.columns) * clocks.short_line;
  if (waves * steps > 32) step += busy * l2_clocks(shape, plan);
  if (plan.stages < 4 && steps > 3) step *= 1.04;

  // A last wave that is not full runs a little faster.
  const double full_waves = std::lerp(waves, std::max(plan.jobs * blocks_per_sm, 1.0), 0.22);
  double loop = (full_waves * steps * step) + ((waves - 1) * (580 + (0.083 * area)) * (plan.lead > 0 ? 0.6 : 1));
  if (shape.stored_by_threads && plan.splits == 1) {
    const auto lines = static_cast<double>(std::min<std::int64_t>(shape.m, tile.rows));
    const double line = shape.stored_across ? clocks.across_stored_line : clocks.thread_stored_line;
    loop += waves * ((lines * tile.columns / kPanelColumns * line) +
                     (std::min(lines, 16.0) * ceil_div(tile.patches(), 4) * clocks.thread_stored_latency));
  }
  if (!fits_l2(shape.operand_bytes(), device)) loop = slower_of(loop, shape.operand_bytes() / kDramBytesPerClock);

  const double start_and_end = 1670 + (1680 * busy) + (0.108 * area) + (plan.sharing == Sharing::none ? 0 : 200);
  const double outputs = static_cast<double>(shape.m * shape.n) * static_cast<double>(shape.batch.count());
  const double splits = clocks.split + (clocks.split_sum * outputs * plan.splits) + (clocks.split_tile * area);
  const double copies = clocks.repack + (clocks.repacked_byte * static_cast<double>(shape.copied_bytes));
  if (!fits_l2(2 * outputs, device)) loop = slower_of(loop, 2 * outputs * clocks.dram_output_byte);
  return loop + start_and_end + (plan.splits > 1 ? splits : 0) + (shape.copied_bytes > 0 ? copies : 0);
}

}  // namespace ridgeline::ops::matmul::sm90
