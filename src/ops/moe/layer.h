// The parts of a call that the layer on one device shares with the layer over several.
#pragma once

#include "ops/moe/problem.h"
#include "runtime/cuda/scratch.h"

namespace ridgeline::ops::moe {

// These make every check of moe() and moe_experts(). The first leaves its problem without routing.
Problem checked_layer(const char* op, Device device, const TensorView& out, const TensorView& x,
                      const TensorView& router_weight, const Experts& experts, const MoeOptions& options);
Problem checked_experts(const char* op, Device device, const TensorView& out, const TensorView& x,
                        const TensorView& ids, const TensorView& weights, const Experts& experts,
                        const MoeExpertsOptions& options);

// Queues the router, and gives the problem its choices, or only its logits. They lie in the scratch that it returns.
gpu::Scratch run_router(const Context& context, Problem& problem, const TensorView& x, const TensorView& router_weight,
                        const MoeOptions& options, bool only_logits = false);

// The experts in a step of generation: routed by logits [tokens, experts] or else as moe_experts() is, and added to any
// residual, which is aligned bf16.
struct Fusion {
  std::optional<TensorView> logits = {};
  std::int64_t top_k = 0;
  std::optional<TensorView> ids = {};
  std::optional<TensorView> weights = {};
  std::optional<TensorView> residual = {};
};
void run_experts(const Context& context, const TensorView& out, const TensorView& x, const Experts& experts,
                 const Fusion& fusion, const MoeExpertsOptions& options);

}  // namespace ridgeline::ops::moe
