#include <vector>

#include "binding/invocation.h"
#include "binding/ops.h"
#include "ops/cross_entropy/passes.h"
#include "ridgeline/cross_entropy.h"

namespace ridgeline::python {
namespace {

CrossEntropyOptions options_of(const char* op, nb::handle ignore_index, nb::handle label_smoothing, nb::handle softcap,
                               nb::handle z_loss) {
  return {option_of<int>(op, "ignore_index", ignore_index), option_of<float>(op, "label_smoothing", label_smoothing),
          option_unless_none<float>(op, "softcap", softcap), option_of<float>(op, "z_loss", z_loss)};
}

nb::object call_forward(Array logits, Array target, nb::handle ignore_index, nb::handle label_smoothing,
                        nb::handle softcap, nb::handle z_loss, Name backend) {
  const char* const op = "cross_entropy";
  Invocation call(op, logits, backend);
  const TensorView logits_view = call.view("logits", logits);
  const TensorView target_view = call.view_of_ids("target", target);
  const CrossEntropyOptions options = options_of(op, ignore_index, label_smoothing, softcap, z_loss);
  const Dims tokens = without_last(logits_view.shape(), 1);
  const auto losses = call.output("losses", tokens, DType::fp32);
  const auto statistics = call.output("statistics", followed_by(tokens, 2), DType::fp32);
  call.run([&](const Context& context) {
    cross_entropy(context, losses.view, statistics.view, logits_view, target_view, options);
  });
  return nb::make_tuple(losses.array, statistics.array);
}

nb::object call_backward(Array dlosses, Array statistics, Array logits, Array target, nb::handle ignore_index,
                         nb::handle label_smoothing, nb::handle softcap, nb::handle z_loss, Name backend) {
  const char* const op = "cross_entropy_backward";
  Invocation call(op, logits, backend);
  const TensorView logits_view = call.view("logits", logits);
  const TensorView dlosses_view = call.view("dlosses", dlosses);
  const TensorView statistics_view = call.view("statistics", statistics);
  const TensorView target_view = call.view_of_ids("target", target);
  const CrossEntropyOptions options = options_of(op, ignore_index, label_smoothing, softcap, z_loss);
  const auto dlogits = call.output_like("dlogits", logits_view);
  call.run([&](const Context& context) {
    cross_entropy_backward(context, dlogits.view, dlosses_view, statistics_view, logits_view, target_view, options);
  });
  return dlogits.array;
}

// Gives the losses, and then the gradients of those among the first five arguments that have their bit in `wanted`.
nb::object call_linear(Array x, Array weight, Array low_x, Array low_weight, Array bias, Array target, Array dlosses,
                       unsigned wanted, nb::handle ignore_index, nb::handle label_smoothing, nb::handle softcap,
                       nb::handle z_loss, nb::handle allow_tf32, nb::handle scratch_bytes, Name backend) {
  const char* const op = "linear_cross_entropy";
  Invocation call(op, x, backend);
  std::vector<LinearTerm> terms{{call.view("x", x), call.view("weight", weight)}};
  if (!low_x.is_none()) terms.push_back({call.view("low_rank[0]", low_x), call.view("low_rank[1]", low_weight)});
  const TensorView target_view = call.view_of_ids("target", target);
  LinearCrossEntropyOptions options{.loss = options_of(op, ignore_index, label_smoothing, softcap, z_loss),
                                    .bias = call.view_unless_none("bias", bias),
                                    .dlosses = call.view_unless_none("dlosses", dlosses),
                                    .allow_tf32 = option_of<bool>(op, "allow_tf32", allow_tf32),
                                    .scratch_bytes = option_of<std::int64_t>(op, "scratch_bytes", scratch_bytes)};
  const auto losses = call.output("losses", target_view.shape(), DType::fp32);
  nb::list results;
  results.append(losses.array);
  const auto gradient_of = [&](std::size_t argument, const TensorView& like) -> std::optional<TensorView> {
    if ((wanted >> argument & 1U) == 0) return std::nullopt;
    const auto gradient = call.output_like("a gradient", like);
    results.append(gradient.array);
    return gradient.view;
  };
  for (std::size_t i = 0; i < terms.size(); ++i) {
    terms[i].dx = gradient_of(2 * i, terms[i].x);
    terms[i].dweight = gradient_of((2 * i) + 1, terms[i].weight);
  }
  if (options.bias) options.dbias = gradient_of(4, *options.bias);
  call.run([&](const Context& context) { linear_cross_entropy(context, losses.view, terms, target_view, options); });
  return results;
}

void call_rescale(Array gradient, Array factor) {
  Invocation call("linear_cross_entropy", gradient, "auto");
  const TensorView gradient_view = call.view("a gradient", gradient);
  const TensorView factor_view = call.view("dloss", factor);
  call.run([&](const Context& context) { ops::cross_entropy::rescale(context, gradient_view, factor_view); });
}

}  // namespace

void bind_cross_entropy(nb::module_& module) {
  bind<call_forward>(module, "cross_entropy");
  bind<call_backward>(module, "cross_entropy_backward");
  bind<call_linear>(module, "linear_cross_entropy");
  bind<call_rescale>(module, "rescale");
}

}  // namespace ridgeline::python
