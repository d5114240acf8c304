#include "ops/cross_entropy/kernels.h"

namespace ridgeline::ops::cross_entropy {

const KernelTable<Problem>& kernels() {
  constexpr auto kNoObjection = [](const Problem& /*problem*/, const DeviceFacts& /*device*/) { return Objection{}; };
  static const KernelTable<Problem> table{{{"sm80_block", Backend::sm80}, kNoObjection, run_sm80_block},
                                          {{"cpu", Backend::cpu}, kNoObjection, run_cpu}};
  return table;
}

}  // namespace ridgeline::ops::cross_entropy
