#pragma once

#include <string>
#include <vector>

#include "harness/workloads/workload.h"
#include "ops/rows/check/reference.h"
#include "ops/rows/problem.h"

namespace ridgeline::workloads {

using RowOp = ops::rows::Op;

struct RowsSpec {
  RowOp op = RowOp::add;
  Dims shape = {};  // of x, whose last extent rope needs to be even
  DType dtype = DType::fp16;
  bool train = false;  // a backward op follows its forward pass

  bool residual = false;
  bool sum = false;  // rms_norm returns it, and the backward pass takes its gradient
  bool fp32_weight = false;
  bool frozen_weight = false;
  float eps = 1e-5F;
  bool shared_angles = false;  // rope's x is [tokens, heads, dim], and cos and sin are the same for every head

  Normal values = {};
  Layout x_layout = {};
  Layout input_layout = {};  // of the other inputs with rows
  Layout output_layout = {};
  Layout weight_layout = {};  // and of its gradient
};

std::string text_of(const RowsSpec& spec);

class RowsWorkload : public Workload {
 public:
  explicit RowsWorkload(const RowsSpec& spec);

  void run(const Context& context) const override;
  double bytes() const override;

  // Moves the rows that run() moves, in a launch for each op, and so overwrites the outputs. The tensors must be dense.
  void run_copy(const Context& context) const;

 private:
  bool runs(RowOp forward, RowOp backward) const {
    return spec_.op == forward || (spec_.op == backward && spec_.train);
  }
  bool normalises() const { return spec_.op == RowOp::rms_norm || spec_.op == RowOp::rms_norm_backward; }
  bool gates() const { return spec_.op == RowOp::swiglu || spec_.op == RowOp::swiglu_backward; }
  bool goes_backward() const {
    return spec_.op == RowOp::swiglu_backward || spec_.op == RowOp::softmax_backward ||
           spec_.op == RowOp::rms_norm_backward;
  }

  void add_inputs();
  void add_angles();
  void add_outputs();

  // The row tensors that each op reads and writes.
  struct Pass {
    std::vector<const GuardedTensor*> reads;
    const GuardedTensor* writes;
  };
  std::vector<Pass> passes() const;

  RowsSpec spec_;
  RowInputs inputs_;
  const GuardedTensor* out_ = nullptr;
  const GuardedTensor* sum_ = nullptr;
  const GuardedTensor* dx_ = nullptr;
  const GuardedTensor* dup_ = nullptr;
  const GuardedTensor* dweight_ = nullptr;
};

}  // namespace ridgeline::workloads
