// The table of matmul kernels.
#include "ops/matmul/kernels.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "core/elements.h"
#include "ops/matmul/repack.h"
#include "ops/matmul/sm90/launch.h"

namespace ridgeline::ops::matmul {
namespace {

Objection why_not_tensor_cores(const Problem& problem, const DeviceFacts& /*device*/) {
  return is_half(problem.a.dtype) || is_fp8(problem.a.dtype) ? Objection{} : cannot("it takes fp16, bf16 and fp8");
}

Objection why_not_scalar(const Problem& problem, const DeviceFacts& /*device*/) {
  return is_half(problem.a.dtype) || is_fp8(problem.a.dtype) ? cannot("it takes fp32, fp64 and int8") : Objection{};
}

// The wgmma kernel stores along rows, so a column-major output is computed as its transpose.
Problem with_row_major_output(const Problem& problem) {
  const bool column_major =
      problem.m > 1 && problem.n > 1 && std::abs(problem.out.row_stride) < std::abs(problem.out.column_stride);
  return column_major ? problem.transposed() : problem;
}

// Whether reading the operands element by element takes less than the launch that would repack them.
bool is_too_small_to_repack(const Problem& problem) {
  constexpr std::int64_t kMaxDepth = 1024;
  constexpr std::int64_t kMaxProducts = 16 << 20;
  const std::int64_t outputs = problem.batch.count() * round_up(problem.m, 16) * round_up(problem.n, 16);
  return problem.k <= kMaxDepth && outputs <= kMaxProducts / round_up(problem.k, 128);
}

Objection why_not_wgmma(const Problem& problem, const DeviceFacts& device, std::optional<std::size_t> tile) {
  constexpr std::int64_t kMaxExtent = std::int64_t{1} << 30;
  if (const Objection objection = why_not_tensor_cores(problem, device)) return objection;
  if (problem.k == 0) return cannot("it needs k > 0");
  if (std::max({problem.m, problem.n, problem.k}) > kMaxExtent) return cannot("it takes extents up to 2^30");
  if (!sm90::best_plan(sm90::shape_of(with_row_major_output(problem)), device, tile)) {
    return cannot("its tile lacks the registers or shared memory for this problem, or there are over 2^30 tiles");
  }
  if (is_too_small_to_repack(problem) && repacked_bytes(problem, Backend::sm90) > 0) {
    return slower("the problem is too small to pay for repacking an operand");
  }
  return {};
}

void run_wgmma(const Problem& given, const Call& call, std::optional<std::size_t> tile) {
  const Problem problem = with_row_major_output(given);
  const sm90::Plan plan = sm90::best_plan(sm90::shape_of(problem), call.device, tile).value();
  call.note('(', plan, ')');
  sm90::run_plan(problem, plan, call.context);
}

// A row that holds the planner to one tile, so that each instance can be verified and timed.
template <std::size_t kTile>
Kernel<Problem> pinned_row() {
  const sm90::Tile& tile = sm90::kTiles[kTile];
  return {{concat("sm90_", tile.rows, 'x', tile.columns), Backend::sm90},
          [](const Problem& problem, const DeviceFacts& device) {
            const Objection objection = why_not_wgmma(problem, device, kTile);
            return objection ? objection : slower("sm90_wgmma chooses the tile");
          },
          [](const Problem& problem, const Call& call) { run_wgmma(problem, call, kTile); }};
}

template <std::size_t... kTile>
KernelTable<Problem> make_table(std::index_sequence<kTile...> /*tiles*/) {
  return {
      {{"sm90_wgmma", Backend::sm90},
       [](const Problem& problem, const DeviceFacts& device) { return why_not_wgmma(problem, device, {}); },
       [](const Problem& problem, const Call& call) { run_wgmma(problem, call, {}); }},
      {{"sm80_direct", Backend::sm80}, why_not_tensor_cores, run_sm80_direct},
      {{"sm80_scalar", Backend::sm80}, why_not_scalar, run_sm80_scalar},
      {{"cpu", Backend::cpu}, [](const Problem&, const DeviceFacts&) { return Objection{}; }, run_cpu},
      pinned_row<kTile>()...,
  };
}

}  // namespace

const KernelTable<Problem>& kernels() {
  static const KernelTable<Problem> table = make_table(std::make_index_sequence<sm90::kTiles.size()>{});
  return table;
}

}  // namespace ridgeline::ops::matmul
