// Top-k and its softmax.
#include <climits>

#include "ops/moe/problem.h"
#include "ops/moe/route.h"
#include "ops/steps.cuh"
#include "ridgeline/error.h"
#include "runtime/arguments.h"
#include "runtime/cuda/device.h"
#include "runtime/text.h"

namespace ridgeline {
namespace {

using ops::moe::Grid;
using ops::moe::kMaxTopK;

// Orders logits as integers, with NaN on top and both zeros alike.
RIDGELINE_HOST_DEVICE int key_of(float logit) {
  const int bits = __builtin_bit_cast(int, logit);
  if (std::isnan(logit)) return INT_MAX;
  return bits < 0 ? -(bits & INT_MAX) : bits;
}

RIDGELINE_HOST_DEVICE float logit_of(int key) { return __builtin_bit_cast(float, key < 0 ? -key | INT_MIN : key); }

struct Route {
  static constexpr int kHeld = 4;  // a lane's first keys, which it reads only once

  Grid ids;
  Grid weights;
  Grid logits;
  int tokens;
  int experts;
  int top_k;
  bool as_topk;  // see route_as_topk

  struct Pick {
    int key = INT_MIN;
    int expert = INT_MAX;

    RIDGELINE_HOST_DEVICE bool beats(const Pick& other) const {
      return key > other.key || (key == other.key && expert < other.expert);
    }
  };

  RIDGELINE_HOST_DEVICE std::int64_t items() const { return tokens; }

  RIDGELINE_HOST_DEVICE int key_at(int token, int expert) const {
    return expert < experts ? key_of(logits.at(token, expert, 0)) : INT_MIN;
  }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE Pick best_after(const Pick& last, int token, const int (&held)[kHeld], Lanes lanes) const {
    Pick best;
    const auto consider = [&](const Pick& pick) {
      if (last.beats(pick) && pick.key > best.key) best = pick;
    };
    int expert = lanes.index;
    for (const int key : held) {
      consider({key, expert});
      expert += Lanes::kCount;
    }
    for (; expert < experts; expert += Lanes::kCount) consider({key_at(token, expert), expert});
    const int key = lanes.max(best.key);
    return {key, -lanes.max(best.key == key ? -best.expert : INT_MIN)};
  }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    const auto token = static_cast<int>(item);
    int chosen[kMaxTopK];
    float powers[kMaxTopK];
    float peak = 0;
    float total = 0;
    int held[kHeld];
    for (int i = 0; i < kHeld; ++i) held[i] = key_at(token, lanes.index + (i * Lanes::kCount));
    Pick last{INT_MAX, -1};
    for (int i = 0; i < kMaxTopK; ++i) {
      chosen[i] = INT_MAX;
      powers[i] = 0;
      if (i >= top_k) continue;
      last = best_after(last, token, held, lanes);
      const float logit = logit_of(last.key);
      if (i == 0) peak = logit;
      chosen[i] = last.expert;
      powers[i] = expf(logit - peak);
      total += powers[i];
    }
    for (int own = lanes.index; own < top_k; own += Lanes::kCount) {
      int expert = 0;
      float power = 0;
      for (int i = 0; i < kMaxTopK; ++i) {
        expert = i == own ? chosen[i] : expert;
        power = i == own ? powers[i] : power;
      }
      int place = 0;
      for (const int other : chosen) place += other < expert ? 1 : 0;
      if (as_topk) {
        place = own;
        (&ids.element<int>(token, place))[1] = 0;
      }
      ids.element<int>(token, place) = expert;
      weights.store(token, place, power / total);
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
