#include "ops/matmul/grouped/check/workload.h"

#include <algorithm>
#include <cmath>

#include "harness/workloads/choices.h"
#include "ridgeline/grouped_matmul.h"

namespace ridgeline::workloads {

std::string text_of(const GroupedSpec& spec) {
  return concat(spec.dtype, spec.backward ? " backward" : "", ", groups [", list_of(spec.sizes), "] and ",
                spec.spare_rows, " spare, N ", spec.n, ", K ", spec.k, spec.bias ? ", bias" : "", ", rows ",
                spec.of_rows, ", b ", spec.of_groups);
}

GroupedWorkload::GroupedWorkload(const GroupedSpec& spec) : spec_(spec) {
  for (const std::int64_t size : spec.sizes) bounds_.push_back(bounds_.back() + size);
  const std::int64_t rows = bounds_.back() + spec.spare_rows;
  const std::int64_t groups = std::ssize(spec.sizes);
  const TensorSpec b{spec.backward ? "db" : "b", spec.dtype, {groups, spec.k, spec.n}, spec.of_groups};
  const TensorSpec y{spec.backward ? "dy" : "out", spec.dtype, {rows, spec.n}, spec.of_rows};
  a_ = &add_input({"a", spec.dtype, {rows, spec.k}, spec.of_rows});
  other_ = &add_input(spec.backward ? y : b);
  offsets_ = &add_input({"offsets", DType::int32, {groups}});
  if (spec.bias && !spec.backward) bias_ = &add_input({"bias", spec.dtype, {groups, spec.n}});
  const auto reference = row_by_row([this](std::int64_t row, std::span<double> values) {
    return std::sqrt(spec_.backward ? gradient_row(row, values) : product_row(row, values));
  });
  out_ =
      &add_output(spec.backward ? b : y, {reference, tolerance_of(spec.dtype), spec.backward ? rows / groups : spec.k});
}

void GroupedWorkload::finish_inputs() {
  std::copy(bounds_.begin() + 1, bounds_.end(), offsets_->host_data<int>());
  offsets_->upload();
}

double GroupedWorkload::product_row(std::int64_t row, std::span<double> values) const {
  if (row >= bounds_.back()) return 0;
  const std::int64_t group = std::ranges::upper_bound(bounds_, row) - bounds_.begin() - 1;
  const std::vector<double> factors = a_->row_at(row);
  double squares = bias_ == nullptr ? 0 : bias_->add_row(group, 1, values);
  for (std::int64_t i = 0; i < spec_.k; ++i) squares += other_->add_row((group * spec_.k) + i, factors[i], values);
  return squares;
}

double GroupedWorkload::gradient_row(std::int64_t row, std::span<double> values) const {
  const std::int64_t group = row / spec_.k;
  double squares = 0;
  for (std::int64_t i = bounds_[group]; i < bounds_[group + 1]; ++i)
    squares += other_->add_row(i, a_->value_at(i, row % spec_.k), values);
  return squares;
}

double GroupedWorkload::flops() const {
  return 2 * static_cast<double>(bounds_.back()) * static_cast<double>(spec_.n) * static_cast<double>(spec_.k);
}

void GroupedWorkload::run(const Context& context) const {
  if (spec_.backward)
    return grouped_matmul_backward(context, out_->view(), other_->view(), a_->view(), offsets_->view());
  grouped_matmul(context, out_->view(), a_->view(), other_->view(), offsets_->view(), {.bias = view_if_present(bias_)});
}

}  // namespace ridgeline::workloads
