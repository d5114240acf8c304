// The table of kernels for the experts.
#include "ops/moe/kernels.h"

#include "ops/moe/few/launch.h"
#include "ops/moe/sm80/launch.h"
#include "ops/moe/sm90/gathering.h"
#include "ops/moe/sm90/launch.h"

namespace ridgeline::ops::moe {
namespace {

// Widening to bf16 for a few tokens is bound by latency, which many small blocks hide best, if there are enough of
// them.
Objection why_not_wgmma(const Problem& problem, const DeviceFacts& device) {
  if (const Objection objection = why_not_sorted(problem, device)) return objection;
  const int tiles = std::min(problem.w1.experts, problem.slots()) * problem.w2.tiles();
  const bool few_tokens = problem.w1.encoding == Encoding::mxfp4_to_bf16 && mean_rows_of_an_expert(problem) <= 16;
  return few_tokens && tiles >= 16 * device.sm_count ? slower("sm80_mma widens faster for so few tokens") : Objection{};
}

}  // namespace

const KernelTable<Problem>& kernels(bool batch_invariant) {
  static const KernelTable<Problem> fastest{
      {{"sm80_few", Backend::sm80}, few::why_not, few::run},
      {{"sm90_gathering", Backend::sm90}, sm90::why_not_gathering, sm90::run_gathering},
      {{"sm90_wgmma", Backend::sm90}, why_not_wgmma, sm90::run},
      {{"sm80_mma", Backend::sm80}, why_not_sorted, sm80::run},
      {{"sm80_scalar", Backend::sm80}, no_objection, run_scalar},
      {{"cpu", Backend::cpu}, no_objection, run_scalar}};
  static const KernelTable<Problem> invariant{
      {fastest[2].id, why_not_sorted, sm90::run}, fastest[3], fastest[4], fastest[5]};
  return batch_invariant ? invariant : fastest;
}

}  // namespace ridgeline::ops::moe
