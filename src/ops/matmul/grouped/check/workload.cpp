#include "ops/matmul/grouped/check/workload.h"

#include <algorithm>
#include <cmath>

#include "harness/workloads/choices.h"
#include "ridgeline/grouped_matmul.h"

namespace ridgeline::workloads {
namespace {

// Adds a multiple of a tensor's row. Returns the squares of those terms.
double add_row(std::span<double> sums, double factor, const GuardedTensor& tensor, std::int64_t row) {
  std::vector<double> values(sums.size());
  tensor.read_row(row, values);
  double squares = 0;
  for (std::size_t i = 0; i < sums.size(); ++i) {
    sums[i] += factor * values[i];
    squares += factor * values[i] * factor * values[i];
  }
  return squares;
}

}  // namespace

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
  std::ranges::transform(bounds_.begin() + 1, bounds_.end(), static_cast<int*>(offsets_->host_view().data()),
                         [](std::int64_t end) { return static_cast<int>(end); });
  offsets_->upload();
}

double GroupedWorkload::product_row(std::int64_t row, std::span<double> values) const {
  if (row >= bounds_.back()) return 0;
  const std::int64_t group = std::ranges::upper_bound(bounds_, row) - bounds_.begin() - 1;
  std::vector<double> factors(spec_.k);
  a_->read_row(row, factors);
  double squares = bias_ == nullptr ? 0 : add_row(values, 1, *bias_, group);
  for (std::int64_t i = 0; i < spec_.k; ++i) squares += add_row(values, factors[i], *other_, (group * spec_.k) + i);
  return squares;
}

double GroupedWorkload::gradient_row(std::int64_t row, std::span<double> values) const {
  const std::int64_t group = row / spec_.k;
  double squares = 0;
  for (std::int64_t i = bounds_[group]; i < bounds_[group + 1]; ++i) {
    double factor = 0;
    a_->read_row(i, {&factor, 1}, row % spec_.k);
    squares += add_row(values, factor, *other_, i);
  }
  return squares;
}

double GroupedWorkload::flops() const {
  return 2 * static_cast<double>(bounds_.back()) * static_cast<double>(spec_.n) * static_cast<double>(spec_.k);
}

void GroupedWorkload::run(const Context& context) const {
  if (spec_.backward)
    return grouped_matmul_backward(context, out_->view(), other_->view(), a_->view(), offsets_->view());
  grouped_matmul(context, out_->view(), a_->view(), other_->view(), offsets_->view(),
                 {.bias = bias_ == nullptr ? std::nullopt : std::optional(bias_->view())});
}

}  // namespace ridgeline::workloads
