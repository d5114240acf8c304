#include "ridgeline/moe.h"

#include "ops/moe/few/launch.h"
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

// A forced kernel is the experts'.
Context for_routing(Context context) {
  context.kernel = {};
  context.trace = nullptr;
  return context;
}

bool takes_logits(const Kernel<ops::moe::Problem>& kernel, bool are_dense_bf16 = true) {
  return kernel.run == ops::moe::few::run && are_dense_bf16;
}

void give_logits(ops::moe::Problem& problem, const TensorView& logits) {
  problem.logits = ops::moe::Grid::of(logits);
  problem.known_experts = static_cast<int>(logits.shape()[1]);
}

// Room in scratch for the tokens' experts and their weights.
struct Choices {
  Dims shape;
  int* ids = nullptr;
  float* weights = nullptr;

  std::int64_t count() const { return shape[0] * shape[1]; }

  void make(const Context& context, ops::moe::Problem& problem, const TensorView& logits) const {
    const TensorView id_view(ids, DType::int32, shape);
    const TensorView weight_view(weights, DType::fp32, shape);
    moe_route(for_routing(context), id_view, weight_view, logits);
    give_routing("moe", problem, id_view, weight_view);
  }
};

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
  Problem problem = lower(op, out, x, experts, {.first_expert = options.first_expert});
  check_router(x, router_weight, options);
  problem.top_k = static_cast<int>(options.top_k);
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
                        const MoeOptions& options, bool only_logits) {
  const std::int64_t tokens = problem.tokens;
  const std::int64_t known_experts = router_weight.shape()[0];
  std::uint16_t* logit_data = nullptr;
  Choices choices{{tokens, options.top_k}};
  gpu::Scratch scratch(
      context,
      {{logit_data, tokens * known_experts}, {choices.ids, choices.count()}, {choices.weights, choices.count()}});
  const TensorView logits(logit_data, DType::bf16, {tokens, known_experts});
  ridgeline::matmul(for_routing(context), logits, x, router_weight.transposed(), {.bias = options.router_bias});
  only_logits ? give_logits(problem, logits) : choices.make(context, problem, logits);
  return scratch;
}

void run_experts(const Context& context, const TensorView& out, const TensorView& x, const Experts& experts,
                 const Fusion& fusion, const MoeExpertsOptions& options) {
  constexpr const char* kOp = "moe_experts";
  const auto& [logits, top_k, ids, weights, residual] = fusion;
  Problem problem = logits
                        ? lower(kOp, out, x, experts, options)
                        : checked_experts(kOp, context.device, out, x, ids.value(), weights.value(), experts, options);
  if (logits) {
    if (logits->shape() != Dims{problem.tokens, logits->shape()[-1]} || !is_half_or_fp32(logits->dtype()))
      fail<InvalidArgument>(kOp, ": logits is ", logits->dtype(), ' ', logits->shape(),
                            "; it must have a row for each token");
    check_top_k(kOp, top_k, logits->shape()[1]);
    check_experts_memory(kOp, context.device, out, x, experts);
    problem.top_k = static_cast<int>(top_k);
  }
  if (residual) {
    problem.residual = Grid::of(*residual);
    if (residual->shape() != out.shape() || residual->dtype() != DType::bf16 || !problem.residual.is_aligned())
      fail<InvalidArgument>(kOp, ": the residual must be aligned bf16 of x's shape");
  }
  if (logits || residual)
    check_memory(kOp, context.device, {{"out", out}}, {{"logits", logits}, {"residual", residual}});
  if (problem.tokens == 0) return;

  const Call call{context, gpu::supported_facts_of(context)};
  const auto& kernel = choose_kernel(kOp, kernels(context.batch_invariant), problem, call);
  const gpu::DeviceGuard guard(context.device);
  if (!logits || takes_logits(kernel, logits->dtype() == DType::bf16 && logits->strides()[1] == 1)) {
    if (logits) give_logits(problem, *logits);
    return run_kernel(kernel, problem, call);
  }
  Choices choices{{problem.tokens, top_k}};
  const gpu::Scratch scratch(context, {{choices.ids, choices.count()}, {choices.weights, choices.count()}});
  choices.make(context, problem, *logits);
  run_kernel(kernel, problem, call);
}

}  // namespace ops::moe

void moe_experts(const Context& context, const TensorView& out, const TensorView& x, const TensorView& ids,
                 const TensorView& weights, const Experts& experts, const MoeExpertsOptions& options) {
  ops::moe::run_experts(context, out, x, experts, {.ids = ids, .weights = weights}, options);
}

void moe(const Context& context, const TensorView& out, const TensorView& x, const TensorView& router_weight,
         const Experts& experts, const MoeOptions& options) {
  constexpr const char* kOp = "moe";
  auto problem = ops::moe::checked_layer(kOp, context.device, out, x, router_weight, experts, options);
  if (problem.tokens == 0) return;
  const Call call{context, gpu::supported_facts_of(context)};
  const auto& kernel = choose_kernel(kOp, ops::moe::kernels(context.batch_invariant), problem, call);
  const gpu::DeviceGuard guard(context.device);
  const gpu::Scratch routing = run_router(context, problem, x, router_weight, options, takes_logits(kernel));
  run_kernel(kernel, problem, call);
}

}  // namespace ridgeline
