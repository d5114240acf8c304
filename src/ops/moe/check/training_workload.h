#pragma once

#include "harness/workloads/supplied_truths.h"
#include "ops/moe/check/workload.h"

namespace ridgeline::workloads {

// Both passes of a layer with a router, bf16 experts and no biases. It adds the input dy, and the outputs dx, drouter,
// dw1 and dw2. dw1 is [experts, hidden, 2, width], which a gradient in either gate order can be viewed as.
class MoeTrainingWorkload : public MoeWorkload, public SuppliedTruths {
 public:
  explicit MoeTrainingWorkload(const MoeSpec& layer);

  void run(const Context& context) const override;
  double flops() const override { return 3 * MoeWorkload::flops(); }

 private:
  void add_gradient(const std::string& name, const Dims& shape);
};

}  // namespace ridgeline::workloads
