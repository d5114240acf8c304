#include "ops/matmul/check/workload.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "runtime/elements.h"
#include "runtime/shapes.h"
#include "runtime/text.h"

namespace ridgeline::workloads {
namespace {

constexpr float kNegativeSlope = 0.2F;  // steep enough that a kernel which ignores it fails

Normal values_of(DType dtype) { return {.deviation = dtype == DType::int8 ? 50.0 : 1.0}; }

Dims broadcast(const Dims& a, const Dims& b) {
  Dims result = a.size() > b.size() ? a : b;
  for (int i = -std::min(a.size(), b.size()); i < 0; ++i) result[i] = a[i] == 1 ? b[i] : a[i];
  return result;
}

// docs/cli.md gives the reason for each bound.
double tolerance_for(const MatmulSpec& spec, std::int64_t row_length, std::int64_t depth) {
  const auto beyond = [&](double terms) { return std::max(1.0, static_cast<double>(depth) / terms); };
  const bool fast = spec.accumulation == Accumulation::fast;
  double of_sum = 0;
  if (is_half(spec.a)) of_sum = 2e-5 * beyond(spec.mean == 0 ? 8192 : 2048);
  if (is_fp8(spec.a)) of_sum = fast ? 1e-2 * beyond(8192) : 1e-3;
  if (spec.a == DType::fp32 && spec.allow_tf32) of_sum = row_length < 16 ? 2e-3 : 1e-3;
  if (fast && spec.a == DType::fp16 && spec.out == DType::fp16) of_sum = 1e-2 * beyond(8192);
  return std::max(of_sum, tolerance_of(spec.out));
}

}  // namespace

MatmulSpec usual_matmul(std::int64_t m, std::int64_t n, std::int64_t k, DType dtype) {
  MatmulSpec spec{.m = m, .n = n, .k = k, .a = dtype, .out = dtype};
  spec.b_layout.column_major = size_of(dtype) == 1;
  if (dtype == DType::int8) spec.out = DType::int32;
  if (is_fp8(dtype)) {
    spec.out = DType::fp16;
    spec.scale_a = spec.scale_b = Scaling::per_tensor;
  }
  return spec;
}

std::string text_of(const MatmulSpec& spec) {
  constexpr std::array kScalings{"none", "per tensor", "per line"};
  constexpr std::array kActivations{"none", "relu", "leaky_relu", "gelu", "silu"};
  std::string text = concat(spec.m, 'x', spec.n, 'x', spec.k, ' ', spec.a, " x ", spec.b, " -> ", spec.out);
  const auto add = [&](bool present, const auto&... parts) { text += present ? concat(", ", parts...) : ""; };
  add(spec.a_layout != Layout{}, "a ", spec.a_layout);
  add(spec.b_layout != Layout{}, "b ", spec.b_layout);
  add(spec.out_layout != Layout{}, "out ", spec.out_layout);
  add(!spec.a_batch.empty() || !spec.b_batch.empty(), "batches ", spec.a_batch, " x ", spec.b_batch);
  add(spec.scale_a != Scaling::none, "scale_a ", kScalings.at(static_cast<std::size_t>(spec.scale_a)));
  add(spec.scale_b != Scaling::none, "scale_b ", kScalings.at(static_cast<std::size_t>(spec.scale_b)));
  if (spec.bias) add(true, "bias ", *spec.bias);
  add(spec.vector_layout != Layout{}, "vectors ", spec.vector_layout);
  add(spec.batched_vectors, "batched vectors");
  add(spec.activation != Activation::none, kActivations.at(static_cast<std::size_t>(spec.activation)));
  add(spec.accumulation == Accumulation::fast, "fast accumulation");
  add(spec.allow_tf32, "tf32");
  add(spec.mean != 0, "mean ", spec.mean);
  add(spec.gradients, "gradients");
  return text;
}

MatmulWorkload::MatmulWorkload(const MatmulSpec& spec) : spec_(spec) {
  const Dims batch = broadcast(spec.a_batch, spec.b_batch);
  const Dims out_shape = followed_by(batch, spec.m, spec.n);
  const auto shifted = [&](DType dtype) {
    Normal values = values_of(dtype);
    values.mean = spec.mean * values.deviation;
    return values;
  };
  a_ = &add_input({"a", spec.a, followed_by(spec.a_batch, spec.m, spec.k), spec.a_layout}, shifted(spec.a));
  b_ = &add_input({"b", spec.b, followed_by(spec.b_batch, spec.k, spec.n), spec.b_layout}, shifted(spec.b));
  out_ = &add_output({"out", spec.out, out_shape, spec.out_layout}, truth_of_call(0, spec.n, spec.k));

  const Dims per_row = spec.batched_vectors ? followed_by(batch, spec.m, 1) : Dims{spec.m};
  const Dims per_column = spec.batched_vectors ? followed_by(batch, 1, spec.n) : Dims{spec.n};
  const double unit = values_of(spec.a).deviation;
  const Normal scales{.mean = 0.75 / unit, .deviation = 0.125 / unit};
  const auto add_scale = [&](const char* name, Scaling scaling, const Dims& per_line) -> const GuardedTensor* {
    if (scaling == Scaling::none) return nullptr;
    return &add_input({name, DType::fp32, scaling == Scaling::per_line ? per_line : Dims{1}, spec.vector_layout},
                      scales);
  };
  scale_a_ = add_scale("scale_a", spec.scale_a, per_row);
  scale_b_ = add_scale("scale_b", spec.scale_b, per_column);
  // As large as the sums, or a kernel could lose it within the bound.
  const Normal biases{.deviation = std::sqrt(static_cast<double>(spec.k) + 1)};
  if (spec.bias) bias_ = &add_input({"bias", *spec.bias, per_column, spec.vector_layout}, biases);

  if (!spec.gradients) return;
  dy_ = &add_input({"dy", spec.out, out_shape, spec.out_layout});
  da_ = &add_output({"da", spec.out, a_->shape(), spec.a_layout}, truth_of_call(1, spec.k, spec.n));
  db_ = &add_output({"db", spec.out, b_->shape(), spec.b_layout}, truth_of_call(2, spec.n, spec.m));
}

Truth MatmulWorkload::truth_of_call(std::size_t index, std::int64_t row_length, std::int64_t depth) const {
  const auto reference = [this, index](Expected& expected) {
    compute_matmul_reference(calls_on(&GuardedTensor::host_view)[index], expected);
  };
  return {reference, tolerance_for(spec_, row_length, depth), depth};
}

std::vector<MatmulCall> MatmulWorkload::calls_on(ViewOf view) const {
  const auto if_present = [&](const GuardedTensor* tensor) {
    return tensor == nullptr ? std::nullopt : std::optional((tensor->*view)());
  };
  const TensorView a = (a_->*view)();
  const TensorView b = (b_->*view)();
  const MatmulCall product{(out_->*view)(),
                           a,
                           b,
                           {.bias = if_present(bias_),
                            .activation = spec_.activation,
                            .scale_a = if_present(scale_a_),
                            .scale_b = if_present(scale_b_),
                            .accumulation = spec_.accumulation,
                            .negative_slope = kNegativeSlope,
                            .allow_tf32 = spec_.allow_tf32}};
  if (!spec_.gradients) return {product};
  const TensorView dy = (dy_->*view)();
  return {product,
          {(da_->*view)(), dy, b.transposed(), product.options},
          {(db_->*view)(), a.transposed(), dy, product.options}};
}

void MatmulWorkload::run(const Context& context) const {
  for (const MatmulCall& call : calls()) matmul(context, call.out, call.a, call.b, call.options);
}

double MatmulWorkload::flops() const {
  return (spec_.gradients ? 6 : 2) * static_cast<double>(out_->element_count()) * static_cast<double>(spec_.k);
}

double MatmulWorkload::bytes() const {
  return (spec_.gradients ? 3 : 1) *
         static_cast<double>(a_->element_bytes() + b_->element_bytes() + out_->element_bytes());
}

}  // namespace ridgeline::workloads
