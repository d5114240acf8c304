#include "ridgeline/moe.h"

#include "ops/moe/kernels.h"
#include "ops/moe/layer.h"
#include "ridgeline/matmul.h"
#include "runtime/arguments.h"
#include "runtime/cuda/device.h"

namespace ridgeline {
namespace {

const TensorView& memory_of(const ExpertWeights& weights) {
  const auto* packed = std::get_if<PackedExperts>(&weights);
  return packed == nullptr ? std::get<TensorView>(weights) : packed->storage;
}

void check_experts_memory(const char* op, Device device, const TensorView& out, const TensorView& x,
                          const Experts& experts) {
  ops::check_memory(op, device, {{"out", out}},
                    {{"x", x},
                     {"w1", memory_of(experts.w1)},
                     {"w2", memory_of(experts.w2)},
                     {"b1", experts.b1},
                     {"b2", experts.b2},
                     {"scale1", experts.scale1},
                     {"scale2", experts.scale2}});
}

void check_router(const TensorView& x, const TensorView& weight, const MoeOptions& options) {
  if (x.dtype() != DType::bf16) fail<InvalidArgument>("moe: x is ", x.dtype(), "; the router needs it in bf16");
  if (weight.dtype() != DType::bf16 || weight.rank() != 2 || weight.shape()[1] != x.shape()[1] ||
      weight.shape()[0] > ops::moe::kMaxWidth) {
    fail<InvalidArgument>("moe: router_weight is ", weight.dtype(), ' ', weight.shape(), "; it must be bf16 [experts, ",
                          x.shape()[1], "], for up to ", ops::moe::kMaxWidth, " experts");
  }
  const std::optional<TensorView>& bias = options.router_bias;
  if (bias && (bias->shape() != Dims{weight.shape()[0]} || !is_half_or_fp32(bias->dtype()))) {
    fail<InvalidArgument>("moe: router_bias is ", bias->dtype(), ' ', bias->shape(), "; it must be [",
                          weight.shape()[0], "] in fp16, bf16 or fp32");
  }
  ops::moe::check_top_k("moe", options.top_k, weight.shape()[0]);
}

}  // namespace

namespace ops::moe {

Problem checked_experts(const char* op, Device device, const TensorView& out, const TensorView& x,
                        const TensorView& ids, const TensorView& weights, const Experts& experts,
                        const MoeExpertsOptions& options) {
  Problem problem = lower(op, out, x, experts, options);
  give_routing(op, problem, ids, weights);
  check_experts_memory(op, device, out, x, experts);
  check_memory(op, device, {{"out", out}}, {{"ids", ids}, {"weights", weights}, {"scale_x", options.scale_x}});
  return problem;
}

Problem checked_layer(const char* op, Device device, const TensorView& out, const TensorView& x,
                      const TensorView& router_weight, const Experts& experts, const MoeOptions& options) {
  const Problem problem = lower(op, out, x, experts, {.first_expert = options.first_expert});
  check_router(x, router_weight, options);
  check_experts_memory(op, device, out, x, experts);
  check_memory(op, device, {{"out", out}}, {{"router_weight", router_weight}, {"router_bias", options.router_bias}});
  const std::int64_t known_experts = router_weight.shape()[0];
  if (options.first_expert > known_experts - problem.w1.experts) {
    fail<InvalidArgument>(op, ": there are ", problem.w1.experts, " experts from ", options.first_expert,
                          " on, but the router knows only ", known_experts);
  }
  return problem;
}

gpu::Scratch run_router(const Context& context, Problem& problem, const TensorView& x, const TensorView& router_weight,
                        const MoeOptions& options) {
  const std::int64_t tokens = problem.tokens;
  const std::int64_t known_experts = router_weight.shape()[0];
  std::uint16_t* logit_data = nullptr;
  int* id_data = nullptr;
  float* weight_data = nullptr;
  gpu::Scratch scratch(
      context,
      {{logit_data, tokens * known_experts}, {id_data, tokens * options.top_k}, {weight_data, tokens * options.top_k}});
  const TensorView logits(logit_data, DType::bf16, {tokens, known_experts});
  const TensorView ids(id_data, DType::int32, {tokens, options.top_k});
  const TensorView weights(weight_data, DType::fp32, {tokens, options.top_k});

  Context routing = context;
  routing.kernel = {};  // a forced kernel is the experts'
  routing.trace = nullptr;
  ridgeline::matmul(routing, logits, x, router_weight.transposed(), {.bias = options.router_bias});
  moe_route(routing, ids, weights, logits);
  give_routing("moe", problem, ids, weights);
  return scratch;
}

}  // namespace ops::moe

void moe_experts(const Context& context, const TensorView& out, const TensorView& x, const TensorView& ids,
                 const TensorView& weights, const Experts& experts, const MoeExpertsOptions& options) {
  constexpr const char* kOp = "moe_experts";
  const auto problem = ops::moe::checked_experts(kOp, context.device, out, x, ids, weights, experts, options);
  if (problem.tokens == 0) return;
  const Call call{context, gpu::supported_facts_of(context)};
  const auto& kernel = choose_kernel(kOp, ops::moe::kernels(), problem, call);
  const gpu::DeviceGuard guard(context.device);
  run_kernel(kernel, problem, call);
}

void moe(const Context& context, const TensorView& out, const TensorView& x, const TensorView& router_weight,
         const Experts& experts, const MoeOptions& options) {
  constexpr const char* kOp = "moe";
  auto problem = ops::moe::checked_layer(kOp, context.device, out, x, router_weight, experts, options);
  if (problem.tokens == 0) return;
  const Call call{context, gpu::supported_facts_of(context)};
  const auto& kernel = choose_kernel(kOp, ops::moe::kernels(), problem, call);
  const gpu::DeviceGuard guard(context.device);
  const gpu::Scratch routing = run_router(context, problem, x, router_weight, options);
  run_kernel(kernel, problem, call);
}

}  // namespace ridgeline
