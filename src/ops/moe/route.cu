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

template <template <class, class> class Ranking, int kChoices>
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
    const auto logit = [&](int expert) { return logits.at(token, expert, 0); };
    Ranking<Lanes, decltype(logit)> ranking(experts, lanes, logit);
    using Choice = decltype(ranking.next());
    Choice choices[kChoices];
    for (int i = 0; i < kChoices; ++i) choices[i] = i < top_k ? ranking.next() : Choice{INT_MAX, 0};
    for (int rank = lanes.index; rank < top_k; rank += Lanes::kCount) {
      Choice own{};  // found by selecting, since registers take no run-time index
      for (int i = 0; i < kChoices; ++i) own = i == rank ? choices[i] : own;
      int place = 0;
      for (const Choice& other : choices) place += other.expert < own.expert ? 1 : 0;
      if (as_topk) {
        place = rank;
        (&ids.element<int>(token, place))[1] = 0;
      }
      ids.element<int>(token, place) = own.expert;
      weights.store(token, place, own.power / ranking.total());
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
  const auto run = [&]<template <class, class> class Ranking, int kChoices = ops::moe::kUsualTopK>() {
    const Route<Ranking, kChoices> step{
        problem.ids,   problem.weights, Grid::of(logits), problem.tokens, static_cast<int>(shape[1]),
        problem.top_k, as_topk};
    ops::run_or_launch(step, step.top_k, context);
  };
  if (problem.top_k > ops::moe::kUsualTopK) return run.operator()<ops::moe::Ranking, ops::moe::kMaxTopK>();
  if (logits.dtype() == DType::bf16 && shape[1] <= ops::moe::kMostBf16Ranked)
    return run.operator()<ops::moe::Bf16Ranking>();
  run.operator()<ops::moe::Ranking>();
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
