#pragma once

#include "harness/workloads/workload.h"
#include "ops/attention/check/reference.h"
#include "ridgeline/attention.h"

namespace ridgeline::workloads {

class AttentionWorkload : public Workload {
 public:
  explicit AttentionWorkload(AttentionSpec spec);

  void run(const Context& context) const override;
  double flops() const override;
  bool repeatable() const override { return spec_.pass == AttentionPass::forward || spec_.deterministic; }

 private:
  using RowFunction = double (AttentionReference::*)(std::int64_t, std::span<double>) const;

  void declare_inputs();
  void declare_keys();
  void declare_backward();
  const GuardedTensor* declare_output(TensorSpec tensor, RowFunction row, double tolerance, std::int64_t terms);
  void plant(const DominantKey& key);
  void lay_out_pages();
  void finish_inputs() override;

  void run_forward(const Context& context, const GuardedTensor& out, const GuardedTensor* lse) const;
  void run_backward(const Context& context, const GuardedTensor& out) const;

  AttentionSpec spec_;
  AttentionInputs inputs_;
  AttentionReference reference_{spec_, inputs_};
  GuardedTensor* q_offsets_ = nullptr;
  GuardedTensor* k_offsets_ = nullptr;
  GuardedTensor* pages_ = nullptr;
  const GuardedTensor* out_ = nullptr;
  const GuardedTensor* lse_ = nullptr;
  const GuardedTensor* dq_ = nullptr;
  const GuardedTensor* dk_ = nullptr;
  const GuardedTensor* dv_ = nullptr;
  const GuardedTensor* dsinks_ = nullptr;
  const GuardedTensor* dmask_ = nullptr;
};

}  // namespace ridgeline::workloads
