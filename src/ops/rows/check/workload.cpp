#include "ops/rows/check/workload.h"

#include <cmath>
#include <functional>

#include "ops/rows/copy.h"
#include "ridgeline/rows.h"
#include "runtime/text.h"

namespace ridgeline::workloads {
namespace {

constexpr double kGradientSlack = 3;

}  // namespace

std::string text_of(const RowsSpec& spec) {
  std::string text = concat(op_name(spec.op), ' ', spec.shape, ' ', spec.dtype);
  const auto mention = [&](bool present, const auto&... parts) { text += present ? concat(", ", parts...) : ""; };
  mention(spec.train, "after the forward pass");
  mention(spec.residual, "residual");
  mention(spec.sum, "sum");
  mention(spec.fp32_weight, "fp32 weight");
  mention(spec.frozen_weight, "frozen weight");
  mention(spec.bias, "bias");
  mention(spec.weight_offset != 0, "weight offset ", spec.weight_offset);
  mention(!spec.approximate, "exact");
  mention(spec.interleaved, spec.own_angles ? "interleaved, own angles" : "interleaved");
  mention(spec.own_angles && !spec.interleaved, "own angles");
  mention(spec.spare_pairs > 0, spec.spare_pairs, " pairs not turned");
  mention(spec.shared_angles, "shared angles");
  mention(spec.eps != RowsSpec{}.eps, "eps ", spec.eps);
  mention(spec.x_layout != Layout{}, "x ", spec.x_layout);
  mention(spec.input_layout != Layout{}, "other inputs ", spec.input_layout);
  mention(spec.output_layout != Layout{}, "outputs ", spec.output_layout);
  mention(spec.weight_layout != Layout{}, "weight ", spec.weight_layout);
  return text;
}

RowsWorkload::RowsWorkload(const RowsSpec& spec)
    : spec_(spec), inputs_{.eps = spec.eps, .weight_offset = spec.weight_offset, .interleaved = spec.interleaved} {
  inputs_.centers = is(RowOp::layer_norm);
  if (is(RowOp::geglu)) inputs_.gate = spec.approximate ? RowInputs::Gate::gelu_tanh : RowInputs::Gate::gelu;
  add_inputs();
  add_outputs();
}

void RowsWorkload::add_inputs() {
  const auto rows = [&](const char* name, const Layout& layout) {
    return &add_input({name, spec_.dtype, spec_.shape, layout}, spec_.values);
  };
  if (spec_.op == RowOp::softmax_backward && !spec_.train) {
    // Rows that sum to about 1 would be subnormal in fp16, where errors go unseen.
    const double size = 1 / std::sqrt(static_cast<double>(spec_.shape[-1]) + 1);
    inputs_.x = &add_input({"y", spec_.dtype, spec_.shape, spec_.x_layout}, {.deviation = size});
  } else {
    inputs_.x = rows("x", spec_.x_layout);
  }
  if (spec_.op == RowOp::add) inputs_.addend = rows("y", spec_.input_layout);
  if (gates()) inputs_.addend = rows("up", spec_.input_layout);
  if (is_rope(spec_.op)) add_angles();
  if (goes_backward()) inputs_.dy = rows("dy", spec_.input_layout);
  if (!has_weight(spec_.op)) return;

  const DType weight_dtype = spec_.fp32_weight ? DType::fp32 : spec_.dtype;
  inputs_.weight = &add_input({"weight", weight_dtype, {spec_.shape[-1]}, spec_.weight_layout}, spec_.values);
  if (spec_.bias && goes_forward())
    inputs_.bias = &add_input({"bias", weight_dtype, {spec_.shape[-1]}, spec_.weight_layout});
  if (spec_.residual) inputs_.addend = rows("residual", spec_.input_layout);
  if (spec_.sum && goes_backward()) inputs_.dsum = rows("dsum", spec_.input_layout);
}

// Any values will do, since the op does not rely on cos^2 + sin^2.
void RowsWorkload::add_angles() {
  Dims shape = spec_.shape;
  shape[-1] -= 2 * spec_.spare_pairs;
  inputs_.rotary_dim = static_cast<std::size_t>(shape[-1]);
  if (!spec_.own_angles) shape[-1] /= 2;
  const Layout layout = spec_.shared_angles ? Layout{.strides = {shape[-1], 0, 1}} : spec_.input_layout;
  inputs_.cos = &add_input({"cos", spec_.dtype, shape, layout});
  inputs_.sin = &add_input({"sin", spec_.dtype, shape, layout});
}

void RowsWorkload::add_outputs() {
  const auto rows = [&](const char* name, RowReference reference, double slack = 1) {
    return &add_output({name, spec_.dtype, spec_.shape, spec_.output_layout},
                       {row_by_row(std::bind_front(reference, inputs_)), slack * tolerance_of(spec_.dtype)});
  };
  if (spec_.op == RowOp::add) out_ = rows("out", reference_add);
  if (gates() && goes_forward()) out_ = rows("out", reference_glu);
  if (gates() && goes_backward()) {
    dx_ = rows("dgate", reference_glu_dgate);
    dup_ = rows("dup", reference_glu_dup);
  }
  if (is_rope(spec_.op)) out_ = rows("out", spec_.op == RowOp::rope ? reference_rope : reference_rope_dx);
  if (spec_.op == RowOp::row_sum) {
    const Dims leading(std::span(spec_.shape.begin(), spec_.shape.end() - 1));
    out_ = &add_output({"out", DType::fp32, leading, spec_.output_layout},
                       {std::bind_front(reference_row_sum, inputs_), tolerance_of(DType::fp32), spec_.shape[-1]});
  }
  if (is(RowOp::softmax) && goes_forward()) out_ = rows("out", reference_softmax);
  if (has_weight(spec_.op) && goes_forward()) {
    out_ = rows("out", reference_norm);
    if (spec_.sum) sum_ = rows("sum", reference_add);
  }
  if (spec_.op == RowOp::softmax_backward) {
    dx_ = rows("dx", spec_.train ? reference_softmax_train_dx : reference_softmax_dx, kGradientSlack);
  }
  if (!has_weight(spec_.op) || !goes_backward()) return;

  dx_ = rows("dx", reference_norm_dx, kGradientSlack);
  const auto gradient = [&](const char* name, bool of_bias) {
    const DType dtype = inputs_.weight->dtype();
    return &add_output(
        {name, dtype, inputs_.weight->shape(), spec_.weight_layout},
        {std::bind_front(reference_norm_gradient, inputs_, of_bias), kGradientSlack * tolerance_of(dtype)});
  };
  if (!spec_.frozen_weight) dweight_ = gradient("dweight", false);
  if (spec_.bias) dbias_ = gradient("dbias", true);
}

void RowsWorkload::run(const Context& context) const {
  if (goes_forward()) run_forward(context);
  if (goes_backward()) run_backward(context);
}

void RowsWorkload::run_forward(const Context& context) const {
  const TensorView x = inputs_.x->view();
  const TensorView out = out_->view();
  const auto addend = view_if_present(inputs_.addend);
  if (is(RowOp::add)) add(context, out, x, inputs_.addend->view());
  if (is(RowOp::swiglu)) swiglu(context, out, x, inputs_.addend->view());
  if (is(RowOp::geglu)) geglu(context, out, x, inputs_.addend->view(), {spec_.approximate});
  if (is_rope(spec_.op)) {
    (is(RowOp::rope) ? rope : rope_backward)(context, out, x, inputs_.cos->view(), inputs_.sin->view(),
                                             {spec_.interleaved, inputs_.rotary_dim});
  }
  if (is(RowOp::row_sum)) row_sum(context, out, x);
  if (is(RowOp::softmax)) softmax(context, out, x);
  if (is(RowOp::rms_norm))
    rms_norm(context, out, x, inputs_.weight->view(), {spec_.eps, addend, view_if_present(sum_), spec_.weight_offset});
  if (is(RowOp::layer_norm))
    layer_norm(context, out, x, inputs_.weight->view(),
               {spec_.eps, view_if_present(inputs_.bias), addend, view_if_present(sum_)});
}

void RowsWorkload::run_backward(const Context& context) const {
  const TensorView x = inputs_.x->view();
  const TensorView dx = dx_->view();
  const TensorView dy = inputs_.dy->view();
  const auto addend = view_if_present(inputs_.addend);
  if (is(RowOp::swiglu)) swiglu_backward(context, dx, dup_->view(), dy, x, inputs_.addend->view());
  if (is(RowOp::geglu)) geglu_backward(context, dx, dup_->view(), dy, x, inputs_.addend->view(), {spec_.approximate});
  if (is(RowOp::softmax)) softmax_backward(context, dx, dy, spec_.train ? out_->view() : x);
  if (is(RowOp::rms_norm)) {
    rms_norm_backward(context, dx, view_if_present(dweight_), dy, x, inputs_.weight->view(),
                      {spec_.eps, addend, view_if_present(inputs_.dsum), spec_.weight_offset});
  }
  if (is(RowOp::layer_norm)) {
    layer_norm_backward(context, dx, view_if_present(dweight_), view_if_present(dbias_), dy, x, inputs_.weight->view(),
                        {spec_.eps, addend, view_if_present(inputs_.dsum)});
  }
}

std::vector<RowsWorkload::Pass> RowsWorkload::passes() const {
  std::vector<Pass> all;
  if (out_ != nullptr) all.push_back({{inputs_.x, inputs_.addend}, out_});
  const GuardedTensor* saved = spec_.op == RowOp::softmax_backward && spec_.train ? out_ : inputs_.x;
  if (dup_ != nullptr) {  // a copy has one target
    all.insert(all.end(), {{{saved, inputs_.addend}, dx_}, {{inputs_.dy}, dup_}});
  } else if (dx_ != nullptr) {
    all.push_back({{saved, inputs_.addend, inputs_.dy, inputs_.dsum}, dx_});
  }
  for (Pass& pass : all) std::erase(pass.reads, nullptr);
  return all;
}

double RowsWorkload::bytes() const {
  const auto size = [](const GuardedTensor* tensor) { return tensor == nullptr ? 0 : tensor->element_bytes(); };
  std::int64_t total = size(sum_) + size(dweight_) + size(dbias_) + size(inputs_.bias);
  total += 2 * size(inputs_.cos) / (spec_.shared_angles ? spec_.shape[1] : 1);
  for (const Pass& pass : passes()) {
    total += (std::ssize(pass.reads) * size(inputs_.x)) + size(inputs_.weight) + size(pass.writes);
  }
  return static_cast<double>(total);
}

void RowsWorkload::run_copy(const Context& context) const {
  for (const Pass& pass : passes()) {
    std::vector<const void*> sources;
    sources.reserve(pass.reads.size());
    for (const GuardedTensor* tensor : pass.reads) sources.push_back(tensor->view().data());
    if (spec_.op == RowOp::row_sum) {
      ops::rows::read_through(context, pass.writes->view().data(), sources[0], inputs_.x->element_bytes());
    } else {
      ops::rows::copy(context, pass.writes->view().data(), sources, inputs_.x->element_bytes());
    }
  }
}

}  // namespace ridgeline::workloads
