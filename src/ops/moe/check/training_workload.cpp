#include "ops/moe/check/training_workload.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ridgeline/error.h"

namespace ridgeline::workloads {

MoeTrainingWorkload::MoeTrainingWorkload(const MoeSpec& layer) : MoeWorkload(layer) {
  const ExpertsSpec& experts = layer.experts;
  add_input({"dy", DType::bf16, {layer.tokens, experts.width}});
  add_gradient("dx", {layer.tokens, experts.width});
  add_gradient("drouter", {experts.count, experts.width});
  add_gradient("dw1", {experts.count, experts.hidden, 2, experts.width});
  add_gradient("dw2", {experts.count, experts.width, experts.hidden});
}

// Each row sums terms of the same kind, so one that came out small by cancellation is judged against the typical row.
void MoeTrainingWorkload::add_gradient(const std::string& name, const Dims& shape) {
  const auto reference = [read =
                              supplied_in(add_intermediate({"right " + name, DType::fp32, shape}))](Expected& right) {
    read(right);
    const double squares = std::transform_reduce(right.values.begin(), right.values.end(), right.values.begin(), 0.0);
    std::ranges::fill(right.term_sizes, std::sqrt(squares / static_cast<double>(right.rows.size())));
  };
  add_output({name, DType::bf16, shape}, {reference, 3 * tolerance_of(DType::bf16)});
}

void MoeTrainingWorkload::run(const Context& /*context*/) const {
  throw Unsupported("the backward pass needs PyTorch; use `python -m ridgeline.bench`");
}

}  // namespace ridgeline::workloads
