// One rank's part in a call of the layer over several.
#pragma once

#include <functional>

#include "ops/moe/problem.h"
#include "ridgeline/moe_parallel.h"
#include "runtime/cuda/nccl.h"

namespace ridgeline::ops::moe {

// It lasts for one call. Every check comes before the first collective, so a rank that throws has sent nothing.
class Rank {
 public:
  Rank(const char* op, const gpu::Nccl& nccl, const Context& context, const Experts& experts, const MoeGroup& group);

  void run_layer(const TensorView& out, const TensorView& x, const TensorView& router_weight, MoeOptions options) const;
  void run_experts(const TensorView& out, const TensorView& x, const TensorView& ids, const TensorView& weights,
                   MoeExpertsOptions options) const;

 private:
  std::int64_t first_expert_for(std::int64_t given) const;
  // The tokens that each rank sends. Throws unless the problem fits the shard and the group.
  std::int64_t checked_capacity(const Problem& problem) const;

  void sum_replicas(const TensorView& out, const std::function<void(const TensorView& partial)>& compute) const;
  void exchange(const TensorView& out, const Problem& own, std::int64_t capacity) const;

  const char* op_;
  const Context& context_;
  const MoeGroup& group_;
  gpu::Communicator communicator_;
  MoeShard shard_;
  Experts experts_;
};

}  // namespace ridgeline::ops::moe
