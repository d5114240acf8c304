// The layer in fp64, a token at a time. Hidden values are not rounded.
#pragma once

#include <span>
#include <vector>

#include "ops/moe/check/expert_layer.h"

namespace ridgeline::workloads {

struct Route {
  std::int64_t id;
  double weight;
};

// A token's experts, from logits that are rounded to bf16. `bias` may be null.
std::vector<Route> reference_routes(std::span<const double> token, const GuardedTensor& router,
                                    const GuardedTensor* bias, std::int64_t top_k);

// As moe_experts documents it.
void round_token_to_e4m3(std::span<double> token);

struct ExpertOutput {
  std::vector<double> values = {};
  double term_squares = 0;  // of all that the second product summed
};

ExpertOutput reference_expert(std::span<const double> token, std::int64_t expert, const ExpertLayer& first,
                              const ExpertLayer& second, GateOrder order, const Swiglu& swiglu);

}  // namespace ridgeline::workloads
