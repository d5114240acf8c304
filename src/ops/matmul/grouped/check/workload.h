#pragma once

#include <string>
#include <vector>

#include "harness/workloads/workload.h"

namespace ridgeline::workloads {

struct GroupedSpec {
  std::vector<std::int64_t> sizes = {1};
  std::int64_t spare_rows = 0;  // of no group
  std::int64_t n = 8;
  std::int64_t k = 8;
  DType dtype = DType::bf16;
  bool backward = false;  // the gradient of b
  bool bias = false;
  Layout of_rows = {};
  Layout of_groups = {};  // b, or its gradient
};

std::string text_of(const GroupedSpec& spec);

// Its inputs are a, then b or dy, then the offsets and any bias.
class GroupedWorkload : public Workload {
 public:
  explicit GroupedWorkload(const GroupedSpec& spec);

  void run(const Context& context) const override;
  double flops() const override;

 private:
  void finish_inputs() override;
  double product_row(std::int64_t row, std::span<double> values) const;
  double gradient_row(std::int64_t row, std::span<double> values) const;

  GroupedSpec spec_;
  std::vector<std::int64_t> bounds_ = {0};
  const GuardedTensor* a_ = nullptr;
  const GuardedTensor* other_ = nullptr;
  GuardedTensor* offsets_ = nullptr;
  const GuardedTensor* bias_ = nullptr;
  const GuardedTensor* out_ = nullptr;
};

}  // namespace ridgeline::workloads
