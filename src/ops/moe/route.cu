// Top-k and its softmax.
#include "ops/moe/route.h"
#include "ops/moe/top_k.h"
#include "ops/steps.cuh"
#include "ridgeline/error.h"
#include "runtime/arguments.h"
#include "runtime/cuda/device.h"
#include "runtime/text.h"

namespace ridgeline {
namespace {

using ops::moe::Grid;

struct Route {
  Grid ids;
  Grid weights;
  Grid logits;
  int tokens;
  int experts;
  int top_k;
  bool as_topk;  // see route_as_topk

  RIDGELINE_HOST_DEVICE std::int64_t items() const { return tokens; }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    const auto token = static_cast<int>(item);
    const ops::moe::TopK top(experts, top_k, lanes, [&](int expert) { return logits.at(token, expert, 0); });
    for (int place = lanes.index; place < top_k; place += Lanes::kCount) {
      const auto [expert, weight] = as_topk ? top.by_logit(place) : top.ascending(place);
      if (as_topk) (&ids.element<int>(token, place))[1] = 0;
      ids.element<int>(token, place) = expert;
      weights.store(token, place, weight);
    }
  }
};

void route(const Context& context, const TensorView& ids, const TensorView& weights, const TensorView& logits,
           bool as_topk) {
  constexpr const char* kOp = "moe_route";
  const Dims& shape = logits.shape();
  if (logits.rank() != 2 || !is_half_or_fp32(logits.dtype()) || std::max(shape[0], shape[1]) > ops::moe::kMaxTokens) {
    fail<InvalidArgument>(kOp, ": logits is ", logits.dtype(), ' ', shape,
                          "; it must be [tokens, experts] in fp16, bf16 or fp32, with neither above ",
                          ops::moe::kMaxTokens);
  }
  ops::moe::Problem problem{.tokens = static_cast<int>(shape[0])};
  give_routing(kOp, problem, ids, weights);
  ops::moe::check_top_k(kOp, problem.top_k, shape[1]);
  if (!as_topk && weights.dtype() != DType::fp32)
    fail<InvalidArgument>(kOp, ": weights is ", weights.dtype(), "; it must be fp32");
  ops::check_memory(kOp, context.device, {{"ids", ids}, {"weights", weights}}, {{"logits", logits}});
  const gpu::DeviceGuard guard(context.device);
  const Route step{problem.ids,   problem.weights, Grid::of(logits), problem.tokens, static_cast<int>(shape[1]),
                   problem.top_k, as_topk};
  ops::run_or_launch(step, step.top_k, context);
}

}  // namespace

void moe_route(const Context& context, const TensorView& ids, const TensorView& weights, const TensorView& logits) {
  route(context, ids, weights, logits, /*as_topk=*/false);
}

void ops::moe::route_as_topk(const Context& context, const TensorView& ids, const TensorView& weights,
                             const TensorView& logits) {
  route(context, ids, weights, logits, /*as_topk=*/true);
}

}  // namespace ridgeline
