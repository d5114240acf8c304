#include "ops/cross_entropy/kernels.h"

namespace ridgeline::ops::cross_entropy {

const KernelTable<Problem>& kernels() {
  static const KernelTable<Problem> table{{{"sm80_block", Backend::sm80}, no_objection, run_sm80_block},
                                          {{"cpu", Backend::cpu}, no_objection, run_cpu}};
  return table;
}

}  // namespace ridgeline::ops::cross_entropy
