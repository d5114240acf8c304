#include "ops/cross_entropy/check/workload.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "harness/workloads/choices.h"
#include "runtime/parallel.h"
#include "runtime/shapes.h"

namespace ridgeline::workloads {
namespace {

std::optional<TensorView> view_of(const GuardedTensor* tensor) {
  return tensor == nullptr ? std::nullopt : std::optional(tensor->view());
}

// For a dense matrix. source_of(row) gives the row that it copies, which stays as it is, and the shuffle.
template <class Source>
void shuffle_rows(GuardedTensor& matrix, const Source& source_of) {
  auto* const data = static_cast<std::byte*>(matrix.host_view().data());
  const std::int64_t columns = matrix.columns();
  const auto size = static_cast<std::int64_t>(size_of(matrix.dtype()));
  parallel_for(matrix.rows(), 64, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t row = begin; row < end; ++row) {
      const auto [source, shuffle] = source_of(row);
      for (std::int64_t column = 0; source != row && column < columns; ++column)
        std::memcpy(data + (((row * columns) + column) * size),
                    data + (((source * columns) + (column ^ shuffle)) * size), size);
    }
  });
  matrix.upload();
}

}  // namespace

std::string text_of(const LossSpec& spec) {
  const CrossEntropyOptions& options = spec.options;
  std::string text = concat(spec.dtype, ' ', followed_by(spec.tokens, spec.classes), ", ignore_index ",
                            options.ignore_index, ", label_smoothing ", options.label_smoothing, ", softcap ",
                            options.softcap.value_or(0), ", z_loss ", options.z_loss, ", ", spec.layout);
  if (spec.widths.empty()) return text + concat(", mean ", spec.mean, ", deviation ", spec.deviation);
  return text + concat(", widths [", list_of(spec.widths), "], scratch ", spec.scratch_bytes, spec.bias ? ", bias" : "",
                       spec.frozen ? ", frozen" : "");
}

LossWorkload::LossWorkload(const LossSpec& spec) : spec_(spec) {
  const bool is_linear = !spec.widths.empty();
  const TensorSpec logits{"logits", spec.dtype, followed_by(spec.tokens, spec.classes), spec.layout};
  if (is_linear) {
    add_head();
  } else {
    logits_ = &add_input(logits, {.mean = spec.mean, .deviation = spec.deviation});
  }
  target_ = &add_input({"target", DType::int32, spec.tokens});
  const Normal shares{.mean = 1 / static_cast<double>(target_->element_count()), .deviation = 0};
  // As large as a loss scale makes them, which keeps fp16's gradients normal.
  dlosses_ = &add_input({"dlosses", DType::fp32, spec.tokens}, spec.averaged ? shares : Normal{.deviation = 64});

  // A head's logits are rounded, and then their gradient.
  const double bound = is_linear ? 3 * tolerance_of(spec.dtype) : tolerance_of(spec.dtype);
  const TensorSpec losses{"losses", DType::fp32, spec.tokens};
  const auto fill_losses = [this](Expected& expected) { reference().fill_losses(expected, logits_); };
  losses_ = spec.averaged
                ? &add_intermediate(losses)
                : &add_output(losses, {fill_losses, tolerance_of(is_linear ? spec.dtype : DType::fp32), spec.classes});
  if (is_linear) {
    add_head_gradients(bound);
    return;
  }
  statistics_ = &add_intermediate({"statistics", DType::fp32, followed_by(spec.tokens, 2)});
  // Half of the layouts leave the gradient aligned otherwise than the logits.
  dlogits_ = &add_output({"dlogits", spec.dtype, logits.shape, spec.classes % 2 == 0 ? Layout{} : spec.layout},
                         {[this](Expected& expected) { reference().fill_dlogits(expected, *logits_); }, bound, 16});
}

// The weights are as small as a model's, so that the logits are about N(0, 1).
void LossWorkload::add_head() {
  for (const std::int64_t width : spec_.widths) {
    const bool is_first = terms_.empty();
    GuardedTensor& x = add_input({is_first ? "x" : "low_x", spec_.dtype, {spec_.tokens[0], width}, spec_.layout});
    const Normal values{.deviation = 1 / std::sqrt(static_cast<double>(std::max<std::int64_t>(width, 1)))};
    terms_.push_back(
        {&x,
         &add_input({is_first ? "weight" : "low_weight", spec_.dtype, {spec_.classes, width}, spec_.layout}, values)});
  }
  if (spec_.bias) bias_ = &add_input({"bias", spec_.dtype, {spec_.classes}});
}

void LossWorkload::add_head_gradients(double bound) {
  const auto add = [&](const GuardedTensor& like, const Reference& fill, std::int64_t terms) {
    return &add_output(
        {"d" + like.name(), like.dtype(), like.shape(), like.shape().size() == 2 ? spec_.layout : Layout{}},
        {fill, bound, terms});
  };
  for (Term& term : terms_) {
    term.dx =
        add(*term.x, [this, &term](Expected& expected) { reference().fill_dx(expected, *term.weight); }, spec_.classes);
    if (spec_.frozen && &term == terms_.data()) continue;
    term.dweight = add(
        *term.weight, [this, &term](Expected& expected) { reference().fill_dweight(expected, *term.x); },
        spec_.tokens[0]);
  }
  if (bias_ != nullptr)
    dbias_ = add(*bias_, [this](Expected& expected) { reference().fill_dbias(expected); }, spec_.tokens[0]);
}

void LossWorkload::finish_inputs() {
  auto* const targets = static_cast<int*>(target_->host_view().data());
  for (std::int64_t token = 0; token < target_->element_count(); ++token) {
    // The ends of a row take paths of their own.
    const std::uint64_t drawn = token == 1 ? spec_.classes - 1 : token * scramble(static_cast<std::uint64_t>(token));
    targets[token] =
        !spec_.averaged && token % 5 == 4 ? spec_.options.ignore_index : static_cast<int>(drawn % spec_.classes);
  }
  target_->upload();
  if (spec_.distinct_tokens == 0) return;
  const Symmetry shape = symmetry();
  for (const Term& term : terms_) {
    shuffle_rows(*term.x, [&](std::int64_t token) { return std::pair(token % shape.tokens, shape.shuffle_of(token)); });
    shuffle_rows(*term.weight, [&](std::int64_t index) {
      return std::pair(index - (index % shape.shuffles), index % shape.shuffles);
    });
  }
}

Symmetry LossWorkload::symmetry() const {
  if (spec_.distinct_tokens == 0) return {.tokens = spec_.tokens[0]};
  const std::int64_t extents = std::reduce(spec_.widths.begin(), spec_.widths.end(), spec_.classes, std::bit_or{});
  return {.tokens = spec_.distinct_tokens, .shuffles = spec_.bias ? 1 : extents & -extents};
}

const LossReference& LossWorkload::reference() const {
  if (reference_) return *reference_;
  reference_ = std::make_unique<LossReference>(*target_, *dlosses_, spec_.options);
  std::vector<LossReference::Factors> factors;
  factors.reserve(terms_.size());
  for (const Term& term : terms_) factors.emplace_back(term.x, term.weight);
  if (!factors.empty()) reference_->project(factors, bias_, symmetry());
  return *reference_;
}

double LossWorkload::flops() const {
  const auto width = static_cast<double>(std::reduce(spec_.widths.begin(), spec_.widths.end()));
  return 6 * static_cast<double>(target_->element_count()) * static_cast<double>(spec_.classes) * width;
}

// Each pass reads the logits.
double LossWorkload::bytes() const {
  return Workload::bytes() + (logits_ == nullptr ? 0 : static_cast<double>(logits_->element_bytes()));
}

void LossWorkload::run(const Context& context) const {
  if (logits_ != nullptr) {
    cross_entropy(context, losses_->view(), statistics_->view(), logits_->view(), target_->view(), spec_.options);
    cross_entropy_backward(context, dlogits_->view(), dlosses_->view(), statistics_->view(), logits_->view(),
                           target_->view(), spec_.options);
    return;
  }
  std::vector<LinearTerm> terms;
  terms.reserve(terms_.size());
  for (const Term& term : terms_)
    terms.push_back({term.x->view(), term.weight->view(), view_of(term.dx), view_of(term.dweight)});
  linear_cross_entropy(context, losses_->view(), terms, target_->view(),
                       {.loss = spec_.options,
                        .bias = view_of(bias_),
                        .dbias = view_of(dbias_),
                        .dlosses = dlosses_->view(),
                        .scratch_bytes = spec_.scratch_bytes});
}

}  // namespace ridgeline::workloads
