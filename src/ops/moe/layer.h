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

// Queues the router, and gives its choices to the problem. They lie in the scratch that it returns.
gpu::Scratch run_router(const Context& context, Problem& problem, const TensorView& x, const TensorView& router_weight,
                        const MoeOptions& options);

}  // namespace ridgeline::ops::moe
