// The table of matmul kernels.
#include "ops/matmul/kernels.h"

#include <algorithm>
#include <utility>

#include "ops/matmul/gemv/linears.h"
#include "ops/matmul/operands.h"
#include "ops/matmul/shallow/kernel.h"
#include "ops/matmul/skinny/kernel.h"
#include "ops/matmul/sm80/launch.h"
#include "ops/matmul/sm90/fp64/launch.h"
#include "ops/matmul/sm90/launch.h"
#include "runtime/elements.h"

namespace ridgeline::ops::matmul {
namespace {

std::optional<skinny::Plan> skinny_plan(const Problem& problem, const DeviceFacts& device) {
  const auto shape = skinny::shape_of(skinny::oriented(problem));
  return shape ? skinny::best_plan(*shape, device) : std::nullopt;
}

struct WgmmaChoice {
  Problem problem;
  sm90::Plan plan;
  bool transposed = false;
};

// Tiles step by 16 rows but by 64 columns, so a product may fill the chip better as its transpose.
std::optional<WgmmaChoice> choose_wgmma(const Problem& given, const DeviceFacts& device,
                                        std::optional<std::size_t> tile) {
  const Problem problem = with_row_major_output(given);
  const auto plan = sm90::best_plan(sm90::shape_of(problem), device, tile);
  if (!plan) return std::nullopt;
  if (map_output(problem) || (problem.n < sm90::kPanelColumns && problem.m > problem.n)) {
    const auto other = sm90::best_plan(sm90::shape_of(problem.transposed()), device, tile);
    if (other && other->clocks < plan->clocks) return WgmmaChoice{problem.transposed(), *other, /*transposed=*/true};
  }
  return WgmmaChoice{problem, *plan};
}

Objection why_not_wgmma(const Problem& problem, const DeviceFacts& device, std::optional<std::size_t> tile) {
  if (problem.a.dtype == DType::fp64 || (problem.a.dtype == DType::fp32 && !problem.allow_tf32)) {
    return cannot("it takes fp16, bf16, fp8, int8 and tf32");
  }
  if (problem.k == 0) return cannot("it needs k > 0");
  if (std::max({problem.m, problem.n, problem.k}) > sm90::kMaxExtent) return cannot("it takes extents up to 2^30");
  const auto choice = choose_wgmma(problem, device, tile);
  if (!choice) return cannot("its tile does not serve this precision, or there are over 2^30 tiles");
  const auto rival = skinny_plan(problem, device);
  return rival && rival->clocks < choice->plan.clocks ? slower("sm80_skinny should be quicker") : Objection{};
}

void run_wgmma(const Problem& problem, const Call& call, std::optional<std::size_t> tile) {
  const WgmmaChoice choice = choose_wgmma(problem, call.device, tile).value();
  call.note('(', choice.plan, choice.transposed ? ", transposed)" : ")");
  sm90::run_plan(choice.problem, choice.plan, call.context);
}

// Against the wgmma kernel the cost models decide. Against the others, which have none, the shape does.
Objection why_not_skinny(const Problem& problem, const DeviceFacts& device) {
  if (!skinny_plan(problem, device)) {
    return cannot("it needs row-major or column-major operands, and takes up to 2^30 tiles and extents up to 2^30");
  }
  const bool tensor_cores = is_half(problem.a.dtype);
  const double products =
      static_cast<double>(problem.batch.count() * problem.m * problem.n) * static_cast<double>(problem.k);
  if (std::min(problem.m, problem.n) <= (tensor_cores ? 32 : 16) || products <= (tensor_cores ? 0x1p26 : 0x1p24))
    return {};
  if (device.runs(Backend::sm90) && why_not_wgmma(problem, device, {}).only_slower) return {};
  return slower("the problem is neither thin nor small");
}

void run_skinny(const Problem& problem, const Call& call) {
  const skinny::Plan plan = skinny_plan(problem, call.device).value();
  call.note('(', plan, ')');
  skinny::run_plan(skinny::oriented(problem), plan, call.context);
}

Objection why_not_shallow(const Problem& given, const DeviceFacts& device) {
  const Problem problem = with_row_major_output(given);
  const std::vector<shallow::Plan> plans = shallow::plans_for(problem, device);
  if (plans.empty()) return cannot("it takes plain 16-bit products with k up to 64, and 8 or more contiguous columns");
  const auto skinny = skinny_plan(problem, device);
  if (skinny && skinny->clocks < plans.front().clocks) return slower("sm80_skinny should be quicker");
  if (!device.runs(Backend::sm90)) {
    const bool is_aligned = map_operand(operand_a(problem), Backend::sm80) &&
                            map_operand(operand_b(problem), Backend::sm80) && is_output_in_runs(problem, 8);
    return problem.k > 32 && is_aligned ? slower("sm80_tiled loads so long a k better") : Objection{};
  }
  const auto wgmma = choose_wgmma(problem, device, {});
  return wgmma && wgmma->plan.clocks < plans.front().clocks ? slower("sm90_wgmma should be quicker") : Objection{};
}

void run_shallow(const Problem& given, const Call& call) {
  const Problem problem = with_row_major_output(given);
  const shallow::Plan plan = shallow::plans_for(problem, call.device).front();
  call.note('(', plan, ')');
  shallow::run_plan(problem, plan, call.context);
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

Objection why_not_tiled(const Problem& problem, const DeviceFacts& device, std::optional<sm80::Size> size) {
  if (!sm80::best_plan(sm80::shape_of(with_row_major_output(problem)), device, size)) {
    return cannot("it needs k > 0, at most 2^30 tiles and extents up to 2^30, and on Ada a smaller tile for exact fp8");
  }
  return size ? slower("sm80_tiled chooses the tile") : Objection{};
}

template <sm80::Size... kSize>  // none, or the one that the planner is held to
Kernel<Problem> tiled_row(const char* name) {
  return {{name, Backend::sm80},
          [](const Problem& problem, const DeviceFacts& device) { return why_not_tiled(problem, device, {kSize...}); },
          [](const Problem& given, const Call& call) {
            const Problem problem = with_row_major_output(given);
            const sm80::Plan plan = sm80::best_plan(sm80::shape_of(problem), call.device, {kSize...}).value();
            call.note('(', plan, ')');
            sm80::run_plan(problem, plan, call.context);
          }};
}

template <class Shape>
Shape unsplit(Shape shape) {
  shape.may_split = false;
  return shape;
}

// Every tile of wgmma takes the same steps along k.
void run_unsplit_wgmma(const Problem& problem, const Call& call) {
  const sm90::Plan plan = sm90::best_plan(unsplit(sm90::shape_of(problem)), call.device).value();
  call.note('(', plan, ')');
  sm90::run_plan(problem, plan, call.context);
}

void run_unsplit_medium(const Problem& problem, const Call& call) {
  const auto plan = sm80::best_plan(unsplit(sm80::shape_of(problem)), call.device, sm80::Size::medium);
  sm80::run_plan(problem, plan.value(), call.context);
}

Objection unless_only_slower(const Objection& objection) { return objection.only_slower ? Objection{} : objection; }

template <std::size_t... kTile>
KernelTable<Problem> make_table(std::index_sequence<kTile...> /*tiles*/) {
  return {
      {{"sm90_stream_k", Backend::sm90}, gemv::why_not_stream_k, gemv::run_stream_k},
      {{"sm80_shallow", Backend::sm80}, why_not_shallow, run_shallow},
      {{"sm90_wgmma", Backend::sm90},
       [](const Problem& problem, const DeviceFacts& device) { return why_not_wgmma(problem, device, {}); },
       [](const Problem& problem, const Call& call) { run_wgmma(problem, call, {}); }},
      {{"sm90_fp64", Backend::sm90}, fp64::why_not, fp64::run},
      {{"sm80_skinny", Backend::sm80}, why_not_skinny, run_skinny},
      tiled_row("sm80_tiled"),
      {{"sm80_scalar", Backend::sm80}, no_objection, run_sm80_scalar},
      {{"cpu", Backend::cpu}, no_objection, run_cpu},
      pinned_row<kTile>()...,
      {{"sm80_gemv", Backend::sm80}, gemv::why_not, gemv::run},
      tiled_row<sm80::Size::large>("sm80_large"),
      tiled_row<sm80::Size::medium>("sm80_medium"),
      tiled_row<sm80::Size::small>("sm80_small"),
  };
}

}  // namespace

const KernelTable<Problem>& kernels() {
  static const KernelTable<Problem> table = make_table(std::make_index_sequence<sm90::kTiles.size()>{});
  return table;
}

const KernelTable<Problem>& invariant_kernels() {
  static const KernelTable<Problem> table{
      {{"sm90_wgmma", Backend::sm90},
       [](const Problem& problem, const DeviceFacts& device) {
         return unless_only_slower(why_not_wgmma(problem, device, {}));
       },
       run_unsplit_wgmma},
      {{"sm80_medium", Backend::sm80},
       [](const Problem& problem, const DeviceFacts& device) {
         return unless_only_slower(why_not_tiled(problem, device, sm80::Size::medium));
       },
       run_unsplit_medium},
      {{"sm80_scalar", Backend::sm80}, no_objection, run_sm80_scalar},
      {{"cpu", Backend::cpu}, no_objection, run_cpu}};
  return table;
}

}  // namespace ridgeline::ops::matmul
