#include "ops/matmul/grouped/kernels.h"

#include <utility>

#include "ops/matmul/grouped/sm90/launch.h"

namespace ridgeline::ops::matmul::grouped {
namespace {

template <std::size_t... kIndex>
KernelTable<Problem> table_of(std::index_sequence<kIndex...> /*tiles*/) {
  return {{{concat("sm90_", hopper_tile(kIndex).rows, 'x', hopper_tile(kIndex).columns), Backend::sm90},
           [](const Problem& problem, const DeviceFacts& device) { return why_not_sm90(problem, device, kIndex); },
           [](const Problem& problem, const Call& call) { run_sm90(problem, call, kIndex); }}...,
          {{"sm80_tiled", Backend::sm80}, why_not_sm80_tiled, run_sm80_tiled},
          {{"sm80_scalar", Backend::sm80}, no_objection, run_sm80_scalar},
          {{"cpu", Backend::cpu}, no_objection, run_cpu}};
}

}  // namespace

const KernelTable<Problem>& kernels() {
  static const auto table = table_of(std::make_index_sequence<kHopperTiles.size()>{});
  return table;
}

}  // namespace ridgeline::ops::matmul::grouped
