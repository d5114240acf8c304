// The tables of attention kernels.
#include "ops/attention/kernels.h"

#include <utility>

#include "ops/attention/sm80/launch.h"
#include "ops/attention/sm90/backward/launch.h"
#include "ops/attention/sm90/forward/launch.h"

namespace ridgeline::ops::attention {
namespace {

template <bool kInvariant, std::size_t... kTile, std::size_t... kMmaTile>
KernelTable<Problem> forward_table(std::index_sequence<kTile...> /*tiles*/,
                                   std::index_sequence<kMmaTile...> /*mma_tiles*/) {
  namespace wgmma = sm90::forward;
  return {{{wgmma::name_of(kTile), Backend::sm90},
           [](const Problem& problem, const DeviceFacts& device) {
             return wgmma::why_not(problem, kTile, device, kInvariant);
           },
           [](const Problem& problem, const Call& call) { wgmma::run(problem, kTile, call); }}...,
          {{sm80::name_of(sm80::kForwardTiles[kMmaTile]), Backend::sm80},
           [](const Problem& problem, const DeviceFacts& device) {
             return sm80::why_not_forward(problem, kMmaTile, device);
           },
           [](const Problem& problem, const Call& call) { sm80::run_forward(problem, kMmaTile, call); }}...,
          {{"cpu", Backend::cpu}, no_objection, run_cpu}};
}

template <std::size_t... kTile, std::size_t... kMmaTile>
KernelTable<BackwardProblem> backward_table(std::index_sequence<kTile...> /*tiles*/,
                                            std::index_sequence<kMmaTile...> /*mma_tiles*/) {
  namespace wgmma = sm90::backward;
  return {{{wgmma::name_of(kTile), Backend::sm90},
           [](const BackwardProblem& problem, const DeviceFacts& /*device*/) { return wgmma::why_not(problem, kTile); },
           [](const BackwardProblem& problem, const Call& call) { wgmma::run(problem, kTile, call); }}...,
          {{sm80::name_of(sm80::kBackwardTiles[kMmaTile]), Backend::sm80},
           [](const BackwardProblem& problem, const DeviceFacts& /*device*/) {
             return why_not_tiled(problem, sm80::kBackwardTiles[kMmaTile].tiling());
           },
           [](const BackwardProblem& problem, const Call& call) { sm80::run_backward(problem, kMmaTile, call); }}...,
          {{"cpu", Backend::cpu}, no_objection, run_cpu_backward}};
}

}  // namespace

const KernelTable<Problem>& kernels(bool batch_invariant) {
  constexpr auto kTiles = std::make_index_sequence<sm90::forward::kTiles.size()>{};
  constexpr auto kMmaTiles = std::make_index_sequence<sm80::kForwardTiles.size()>{};
  static const auto fastest = forward_table<false>(kTiles, kMmaTiles);
  static const auto invariant = forward_table<true>(kTiles, kMmaTiles);
  return batch_invariant ? invariant : fastest;
}

const KernelTable<BackwardProblem>& backward_kernels() {
  static const auto table = backward_table(std::make_index_sequence<sm90::backward::kTiles.size()>{},
                                           std::make_index_sequence<sm80::kBackwardTiles.size()>{});
  return table;
}

}  // namespace ridgeline::ops::attention
