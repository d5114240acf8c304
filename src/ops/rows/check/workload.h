#pragma once

#include <string>
#include <vector>

#include "harness/workloads/workload.h"
#include "ops/rows/check/reference.h"
#include "ops/rows/ops.h"

namespace ridgeline::workloads {

using RowOp = rowwise::Op;
using ops::rows::has_weight;
using ops::rows::is_elementwise;
using ops::rows::is_rope;
using ops::rows::op_name;

struct RowsSpec {
  RowOp op = RowOp::add;
  Dims shape = {};  // of x, whose last extent rope needs to be even
  DType dtype = DType::fp16;
  bool train = false;  // a backward op follows its forward pass

  bool residual = false;
  bool sum = false;  // a norm returns it, and the backward pass takes its gradient
  bool fp32_weight = false;
  bool frozen_weight = false;
  bool bias = false;
  float eps = 1e-5F;
  float weight_offset = 0;
  bool approximate = true;
  bool interleaved = false;
  bool own_angles = false;       // a column of cos for each element
  std::int64_t spare_pairs = 0;  // that rope does not turn
  bool shared_angles = false;    // rope's x is [tokens, heads, dim], and cos and sin are the same for every head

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
  // Whether the op is this one or its backward pass, which comes next in the list.
  bool is(RowOp forward) const {
    return spec_.op == forward || (goes_backward() && static_cast<int>(spec_.op) == static_cast<int>(forward) + 1);
  }
  bool gates() const { return is(RowOp::swiglu) || is(RowOp::geglu); }
  bool goes_backward() const { return op_name(spec_.op).ends_with("_backward") && !is_rope(spec_.op); }
  bool goes_forward() const { return !goes_backward() || spec_.train; }

  void run_forward(const Context& context) const;
  void run_backward(const Context& context) const;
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
  const GuardedTensor* dbias_ = nullptr;
};

// What `verify` runs every kernel of a row op on.
std::vector<RowsSpec> rows_edge_specs(RowOp op, bool quick);

}  // namespace ridgeline::workloads
