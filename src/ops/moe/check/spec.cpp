#include "ops/moe/check/spec.h"

#include "harness/workloads/choices.h"
#include "runtime/text.h"

namespace ridgeline::workloads {
namespace {

std::string text_of(const char* what, Scaled scaled) {
  if (scaled == Scaled::nothing) return concat(", unscaled ", what);
  return concat(", ", what, " scaled by ",
                std::array{"", "tensor", "expert", "row"}.at(static_cast<std::size_t>(scaled)));
}

std::string text_of(const ExpertsSpec& spec) {
  std::string text = concat(spec.format.name, ", ", spec.count, " experts of width ", spec.width, " and hidden ",
                            spec.hidden, spec.gate_order == GateOrder::stacked ? ", stacked" : "");
  if (spec.biases) text += concat(", biases ", *spec.biases);
  if (spec.format == kFp8Fp8) text += text_of("weights", spec.scaled);
  if (spec.spread > 0) text += concat(", spread ", spec.spread);
  if (spec.outliers > 0) text += concat(", outliers of ", spec.outliers);
  return text;
}

}  // namespace

std::string text_of(const MoeSpec& spec) {
  std::string text = concat(text_of(spec.experts), ", ", spec.tokens, " tokens, top ", spec.top_k, ", SwiGLU (",
                            spec.swiglu.alpha, ", ", spec.swiglu.limit, ", ", spec.swiglu.linear_offset, ')');
  if (spec.routed > 0) text += concat(", router of ", spec.routed, " with bias ", spec.router_bias);
  if (spec.routed == 0) text += concat(", route weights ", spec.route_weights);
  if (spec.first_expert != 0) text += concat(", first expert ", spec.first_expert);
  if (!spec.counts.empty()) text += concat(", counts [", list_of(spec.counts), ']');
  if (spec.bad_ids) text += ", bad ids";
  if (spec.x == DType::e4m3) text += text_of("e4m3 tokens", spec.x_scaled);
  if (spec.layout != Layout{}) text += concat(", ", spec.layout);
  return text + concat(", deviation ", spec.deviation, ", out ", spec.out);
}

}  // namespace ridgeline::workloads
