// The table of kernels for the experts.
#include "ops/moe/kernels.h"

#include "ops/moe/sm80/launch.h"
#include "ops/moe/sm90/launch.h"

namespace ridgeline::ops::moe {
namespace {

Objection no_objection(const Problem& /*problem*/, const DeviceFacts& /*device*/) { return {}; }

}  // namespace

const KernelTable<Problem>& kernels() {
  static const KernelTable<Problem> table{{{"sm90_wgmma", Backend::sm90}, why_not_sorted, sm90::run},
 {{"sm80_mma", Backend::sm80}, why_not_sorted, sm80::run},
                                          {{"sm80_scalar", Backend::sm80}, no_objection, run_scalar},
                                          {{"cpu", Backend::cpu}, no_objection, run_scalar}};
  return table;
}

}  // namespace ridgeline::ops::moe
