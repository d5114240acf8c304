#pragma once

#include <string>

#include "harness/workloads/workload.h"
#include "ridgeline/matmul.h"

namespace ridgeline::workloads {

// With x in fp8 it is a matmul with block scales, and otherwise a call of linear.
struct LinearSpec {
  std::int64_t m = 1;
  std::int64_t n = 8;
  std::int64_t k = 32;
  DType x = DType::bf16;
  bool mxfp4 = false;
  bool bias = false;
  DType out = DType::bf16;                   // of a matmul
  Activation activation = Activation::none;  // likewise, but only relu
  Layout of_rows = {};                       // x and out
  Layout of_weight = {};
  Layout of_scales = {};    // x's
  double mean_scale = 122;  // of MXFP4's bytes
};

std::string text_of(const LinearSpec& spec);

// Its inputs are x, the weight and its scales, and then any scales of x and any bias.
class LinearWorkload : public Workload {
 public:
  explicit LinearWorkload(const LinearSpec& spec);

  void run(const Context& context) const override;
  double flops() const override;

 private:
  void read_weight(std::int64_t row, std::span<double> values) const;
  void fill(Expected& expected) const;

  LinearSpec spec_;
  const GuardedTensor* x_ = nullptr;
  const GuardedTensor* weight_ = nullptr;
  const GuardedTensor* scales_ = nullptr;
  const GuardedTensor* x_scales_ = nullptr;
  const GuardedTensor* bias_ = nullptr;
  const GuardedTensor* out_ = nullptr;
};

}  // namespace ridgeline::workloads
