#include "ops/attention/decode/new_heads.h"
#include "ops/attention/decode/sm90/step.h"
#include "ops/attention/heads.h"
#include "ops/attention/mask.h"
#include "ops/steps.cuh"
#include "ridgeline/error.h"
#include "runtime/arguments.h"
#include "runtime/cuda/device.h"
#include "runtime/text.h"

namespace ridgeline::ops::attention::decode {
namespace {

// An item is one head of one sequence.
template <class T, int kDim>
struct Append {
  HeadRecipe<T> recipes[3];
  const int* count;
  int first;
  int batch;

  RIDGELINE_HOST_DEVICE int heads() const { return recipes[0].heads + recipes[1].heads + recipes[2].heads; }
  RIDGELINE_HOST_DEVICE std::int64_t items() const { return std::int64_t{batch} * heads(); }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    const int sequence = static_cast<int>(item) / heads();
    int head = static_cast<int>(item) % heads();
    const int index = (head >= recipes[0].heads ? 1 : 0) + (head >= recipes[0].heads + recipes[1].heads ? 1 : 0);
    head -= (index > 0 ? recipes[0].heads : 0) + (index > 1 ? recipes[1].heads : 0);
    const int row = index == 0 || count == nullptr ? 0 : *count - first;
    NewHead<T, kDim, Lanes> values(recipes[index], sequence, head, lanes);
    values.load();
    values.finish([&](int column, T value) { recipes[index].store(sequence, head, row, column, value); });
  }
};

bool fit(const NewHeads& heads, const TensorView& like) {
  const auto& [out, x, weight, eps, weight_offset, cos, sin, interleaved, rotary_dim] = heads;
  const auto fits = [&](const std::optional<TensorView>& view, const Dims& shape) {
    return !view || (view->shape() == shape && view->dtype() == like.dtype() && view->strides()[-1] == 1);
  };
  if (!is_half(like.dtype()) || x.rank() != 3 || out.rank() != 4 || cos.has_value() != sin.has_value() ||
      (cos && cos->rank() != 3))
    return false;
  const std::int64_t batch = like.shape()[0], count = x.shape()[1], dim = x.shape()[2];
  const std::int64_t angles = cos ? cos->shape()[2] : 0;
  return batch * count <= 1 << 24 && dim <= kMaxDim && out.shape()[2] <= kMaxLength && fits(x, {batch, count, dim}) &&
         fits(out, {batch, count, out.shape()[2], dim}) && fits(weight, {dim}) && fits(cos, {batch, count, angles}) &&
         fits(sin, {batch, count, angles}) && rotary_dim <= dim && rotary_dim % 2 == 0 &&
         (rotary_dim == angles || rotary_dim == 2 * angles);
}

void check(const NewHeads& heads, const TensorView& like, Device device) {
  if (!fit(heads, like))
    fail<InvalidArgument>("append: the heads ", heads.x.shape(), " do not fit their cache ", heads.out.shape(),
                          ", weight or tables");
  check_memory("append", device, {{"out", heads.out}},
               {{"x", heads.x}, {"weight", heads.weight}, {"cos", heads.cos}, {"sin", heads.sin}});
}

void check(const NewToken& token, Device device) {
  const auto& [q, k, v, count, first] = token;
  check(k, k.x, device);
  check(v, k.x, device);
  if (q) check(*q, k.x, device);
  if (count.dtype() != DType::int32 || count.element_count() != 1)
    fail<InvalidArgument>("append: count must be one integer");
  check_memory("append", device, {}, {{"count", count}});
}

template <class T, int kDim = 64>
void run_as(const std::array<const NewHeads*, 3>& parts, const int* count, int first, const Context& context) {
  if constexpr (kDim < kMaxDim) {
    if (std::ranges::any_of(parts, [](const NewHeads* part) { return part != nullptr && part->x.shape()[2] > kDim; }))
      return run_as<T, 2 * kDim>(parts, count, first, context);
  }
  const auto recipe = [&](std::size_t i) {
    return parts[i] != nullptr ? HeadRecipe<T>::of(*parts[i]) : HeadRecipe<T>{};
  };
  run_or_launch(
      Append<T, kDim>{{recipe(0), recipe(1), recipe(2)}, count, first, static_cast<int>(parts[1]->x.shape()[0])}, 1,
      context);
}

// Of q, k and v, only k must be given.
void run(const std::array<const NewHeads*, 3>& parts, const int* count, int first, const Context& context) {
  const gpu::DeviceGuard guard(context.device);
  (parts[1]->x.dtype() == DType::fp16 ? run_as<__half> : run_as<__nv_bfloat16>)(parts, count, first, context);
}

}  // namespace

void append(const Context& context, const NewToken& token) {
  check(token, context.device);
  run({token.q ? &*token.q : nullptr, &token.k, &token.v}, static_cast<const int*>(token.count.data()), token.first,
      context);
}

bool try_turning(const Context& context, const NewHeads& q, const NewHeads& k) {
  if (context.backend != Backend::automatic || context.trace != nullptr || !fit(q, k.x) || !fit(k, k.x)) return false;
  gpu::supported_facts_of(context);
  run({&q, &k, nullptr}, nullptr, 0, context);
  return true;
}

void append_and_attend(const Context& context, const TensorView& out, const NewToken& token, const TensorView& lengths,
                       const AttentionDecodeOptions& options) {
  check(token, context.device);
  const TensorView& q = token.q.value().out;
  const Problem problem = lower(out, q, token.k.out, token.v.out, lengths, options);
  const gpu::DeviceGuard guard(context.device);
  if (problem.queries() == 1 && out.element_count() > 0 &&
      sm90::try_step(problem, token, {context, gpu::supported_facts_of(context)}))
    return;
  append(context, token);
  attention_decode(context, out, q, token.k.out, token.v.out, lengths, options);
}

}  // namespace ridgeline::ops::attention::decode
