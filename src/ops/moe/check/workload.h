#pragma once

#include <memory>
#include <vector>

#include "harness/workloads/workload.h"
#include "ops/moe/check/expert_layer.h"
#include "ops/moe/check/reference.h"

namespace ridgeline::workloads {

// moe() if the spec has a router, and else moe_experts(). Its inputs are x, and then either router_weight and
// router_bias, or ids, weights and scale_x.
class MoeWorkload : public Workload {
 public:
  explicit MoeWorkload(const MoeSpec& spec);

  void run(const Context& context) const override;
  double flops() const override;
  // Counts only the experts that get a token, which is known once it is allocated.
  double bytes() const override;
  void take_weights_from(Workload& previous) override;
  std::vector<GuardedTensor*> weight_tensors() const override;

  const MoeSpec& spec() const { return spec_; }

 private:
  struct Layers {
    ExpertLayer first;
    ExpertLayer second;
    bool allocated = false;
  };

  void add_router();
  void add_routes();
  void finish_inputs() override;
  void write_ids();
  void fit_tokens_to_levels();
  void add_outliers();
  std::int64_t count_busy_experts() const;

  std::vector<double> token_at(std::int64_t token) const;
  // Only those to these experts, which are numbered from zero.
  std::vector<Route> routes_of(std::int64_t token) const;
  void compute(Expected& expected) const;

  MoeSpec spec_;
  std::shared_ptr<Layers> layers_;
  std::int64_t busy_experts_;
  GuardedTensor* x_ = nullptr;
  const GuardedTensor* scale_x_ = nullptr;
  const GuardedTensor* router_ = nullptr;
  const GuardedTensor* router_bias_ = nullptr;
  GuardedTensor* ids_ = nullptr;
  GuardedTensor* weights_ = nullptr;
  const GuardedTensor* out_ = nullptr;
};

}  // namespace ridgeline::workloads
