// The table of decoding kernels.
#include "ops/attention/decode/kernels.h"

#include <utility>

#include "ops/attention/decode/plan.h"

namespace ridgeline::ops::attention::decode {
namespace {

template <std::size_t... kTile>
KernelTable<Problem> table_of(std::index_sequence<kTile...> /*tiles*/) {
  return {{{name_of(kTiles[kTile]), Backend::sm80},
           [](const Problem& problem, const DeviceFacts& /*device*/) { return why_not_split(problem, kTiles[kTile]); },
           [](const Problem& problem, const Call& call) { run_sm80_split(problem, kTile, call); }}...,
          {{"sm80_scalar", Backend::sm80}, no_objection, run_sm80_scalar},
          {{"cpu", Backend::cpu}, no_objection, run_cpu}};
}

}  // namespace

const KernelTable<Problem>& kernels() {
  static const auto table = table_of(std::make_index_sequence<kTiles.size()>{});
  return table;
}

}  // namespace ridgeline::ops::attention::decode
