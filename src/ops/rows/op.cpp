#include "ridgeline/rows.h"

#include <algorithm>
#include <cmath>

#include "ops/rows/kernels.h"
#include "ops/rows/lowering.h"
#include "runtime/arguments.h"
#include "runtime/cuda/device.h"
#include "runtime/elements.h"
#include "runtime/text.h"

namespace ridgeline {
namespace {

using ops::Argument;
using ops::rows::Op;

template <class... Parts>
[[noreturn]] void refuse(Op op, const Parts&... parts) {
  fail<InvalidArgument>(op_name(op), ": ", parts...);
}

const TensorView* pointer_to(const std::optional<TensorView>& view) { return view ? &*view : nullptr; }

// Checks the tensor that gives the op its shape and dtype, and that the others match it.
void check_alike(Op op, const Argument& model, std::initializer_list<Argument> others) {
  const TensorView& view = *model.view;
  if (!is_half_or_fp32(view.dtype())) refuse(op, model.name, " is ", view.dtype(), "; it must be fp16, bf16 or fp32");
  if (view.rank() == 0 && !is_elementwise(op)) refuse(op, model.name, " has no dimensions; it needs at least one");
  for (const Argument& other : others) {
    if (other.view == nullptr) continue;
    if (other.view->shape() != view.shape()) {
      refuse(op, model.name, " is ", view.shape(), " but ", other.name, " is ", other.view->shape(),
             "; they must have the same shape");
    }
    if (other.view->dtype() != view.dtype()) {
      refuse(op, model.name, " is ", view.dtype(), " but ", other.name, " is ", other.view->dtype(),
             "; they must have the same dtype");
    }
  }
}

void check_weight_and_eps(Op op, const TensorView& x, const TensorView& weight, float eps) {
  if (weight.shape() != Dims{x.shape()[-1]}) {
    refuse(op, "x is ", x.shape(), " but weight is ", weight.shape(), "; weight must be ", Dims{x.shape()[-1]});
  }
  if (weight.dtype() != x.dtype() && weight.dtype() != DType::fp32) {
    refuse(op, "x is ", x.dtype(), " but weight is ", weight.dtype(), "; weight must be fp32 or have x's dtype");
  }
  if (!std::isfinite(eps) || eps < 0) refuse(op, "eps is ", eps, "; it must be finite and not negative");
}

void run(Op op, const Context& context, std::initializer_list<Argument> outputs, std::initializer_list<Argument> inputs,
         const ops::rows::Operands& operands) {
  const Call call{context, gpu::supported_facts_of(context)};
  ops::check_memory(op_name(op), context.device, outputs, inputs);
  const auto has_elements = [](const Argument& output) { return output.view && output.view->element_count() > 0; };
  if (std::ranges::none_of(outputs, has_elements)) return;

  const ops::rows::Problem problem = lower(op, operands);
  const auto& kernel = choose_kernel(op_name(op), kernels(op), problem, call);
  const gpu::DeviceGuard guard(context.device);
  run_kernel(kernel, problem, call);
}

void run_rope(Op op, const Context& context, const Argument& out, const Argument& in, const TensorView& cos,
              const TensorView& sin) {
  check_alike(op, in, {out});
  const TensorView& x = *in.view;
  if (x.shape()[-1] % 2 != 0) refuse(op, in.name, " is ", x.shape(), "; its last dimension must be even");
  Dims shape = x.shape();
  shape[-1] /= 2;
  if ((cos.shape() != shape && cos.shape() != x.shape()) || cos.dtype() != x.dtype()) {
    refuse(op, in.name, " is ", x.dtype(), ' ', x.shape(), " but cos is ", cos.dtype(), ' ', cos.shape(),
           "; cos must be ", x.dtype(), ' ', shape, " or ", x.shape());
  }
  check_alike(op, {"cos", cos}, {{"sin", sin}});
  const auto first_half = [&](const TensorView& view) {
    return TensorView{view.data(), view.dtype(), shape, view.strides()};
  };
  const std::array halves{first_half(x), first_half(*out.view), first_half(cos), first_half(sin)};
  const auto& [x_half, out_half, cos_half, sin_half] = halves;
  run(op, context, {out}, {in, {"cos", cos}, {"sin", sin}},
      {.by_role = {&x_half, &out_half, &cos_half, nullptr, &sin_half}, .angles_per_half = cos.shape() != shape});
}

}  // namespace

void add(const Context& context, const TensorView& out, const TensorView& x, const TensorView& y) {
  check_alike(Op::add, {"x", x}, {{"y", y}, {"out", out}});
  run(Op::add, context, {{"out", out}}, {{"x", x}, {"y", y}}, {.by_role = {&x, &out, &y}});
}

void swiglu(const Context& context, const TensorView& out, const TensorView& gate, const TensorView& up) {
  check_alike(Op::swiglu, {"gate", gate}, {{"up", up}, {"out", out}});
  run(Op::swiglu, context, {{"out", out}}, {{"gate", gate}, {"up", up}}, {.by_role = {&gate, &out, &up}});
}

void swiglu_backward(const Context& context, const TensorView& dgate, const TensorView& dup, const TensorView& dy,
                     const TensorView& gate, const TensorView& up) {
  constexpr Op kOp = Op::swiglu_backward;
  check_alike(kOp, {"gate", gate}, {{"up", up}, {"dy", dy}, {"dgate", dgate}, {"dup", dup}});
  run(kOp, context, {{"dgate", dgate}, {"dup", dup}}, {{"dy", dy}, {"gate", gate}, {"up", up}},
      {.by_role = {&gate, &dgate, &up, &dup, &dy}});
}

void rope(const Context& context, const TensorView& out, const TensorView& x, const TensorView& cos,
          const TensorView& sin) {
  run_rope(Op::rope, context, {"out", out}, {"x", x}, cos, sin);
}

void rope_backward(const Context& context, const TensorView& dx, const TensorView& dy, const TensorView& cos,
                   const TensorView& sin) {
  run_rope(Op::rope_backward, context, {"dx", dx}, {"dy", dy}, cos, sin);
}

void row_sum(const Context& context, const TensorView& out, const TensorView& x) {
  constexpr Op kOp = Op::row_sum;
  check_alike(kOp, {"x", x}, {});
  const Dims leading(std::span(x.shape().begin(), x.shape().end() - 1));
  if (out.shape() != leading) refuse(kOp, "x is ", x.shape(), " but out is ", out.shape(), "; out must be ", leading);
  if (out.dtype() != DType::fp32) refuse(kOp, "out is ", out.dtype(), "; it must be fp32");
  run(kOp, context, {{"out", out}}, {{"x", x}}, {.by_role = {&x, &out}});
}

void softmax(const Context& context, const TensorView& out, const TensorView& x) {
  check_alike(Op::softmax, {"x", x}, {{"out", out}});
  run(Op::softmax, context, {{"out", out}}, {{"x", x}}, {.by_role = {&x, &out}});
}

void softmax_backward(const Context& context, const TensorView& dx, const TensorView& dy, const TensorView& y) {
  constexpr Op kOp = Op::softmax_backward;
  check_alike(kOp, {"y", y}, {{"dy", dy}, {"dx", dx}});
  run(kOp, context, {{"dx", dx}}, {{"dy", dy}, {"y", y}}, {.by_role = {&y, &dx, nullptr, nullptr, &dy}});
}

void rms_norm(const Context& context, const TensorView& out, const TensorView& x, const TensorView& weight,
              const RmsNormOptions& options) {
  constexpr Op kOp = Op::rms_norm;
  const auto& [eps, residual, sum] = options;
  check_alike(kOp, {"x", x}, {{"residual", residual}, {"out", out}, {"sum", sum}});
  check_weight_and_eps(kOp, x, weight, eps);
  // Each thread reads an element for the last time before it writes it.
  const auto apart = out.data() == x.data() && out.strides() == x.strides() ? std::nullopt : std::optional(x);
  run(kOp, context, {{"out", out}, {"sum", sum}}, {{"x", apart}, {"weight", weight}, {"residual", residual}},
      {.by_role = {&x, &out, pointer_to(residual), pointer_to(sum)}, .weight = &weight, .eps = eps});
}

void rms_norm_backward(const Context& context, const TensorView& dx, const std::optional<TensorView>& dweight,
                       const TensorView& dy, const TensorView& x, const TensorView& weight,
                       const RmsNormBackwardOptions& options) {
  constexpr Op kOp = Op::rms_norm_backward;
  const auto& [eps, residual, dsum] = options;
  check_alike(kOp, {"x", x}, {{"residual", residual}, {"dy", dy}, {"dsum", dsum}, {"dx", dx}});
  check_weight_and_eps(kOp, x, weight, eps);
  check_alike(kOp, {"weight", weight}, {{"dweight", dweight}});
  run(kOp, context, {{"dx", dx}, {"dweight", dweight}},
      {{"dy", dy}, {"x", x}, {"weight", weight}, {"residual", residual}, {"dsum", dsum}},
      {.by_role = {&x, &dx, pointer_to(residual), pointer_to(dsum), &dy},
       .weight = &weight,
       .dweight = pointer_to(dweight),
       .eps = eps});
}

}  // namespace ridgeline
