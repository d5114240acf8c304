#pragma once

#include <memory>
#include <string>
#include <vector>

#include "harness/workloads/workload.h"
#include "ops/cross_entropy/check/reference.h"

namespace ridgeline::workloads {

struct LossSpec {
  Dims tokens = {1};  // one dimension, if there are terms
  std::int64_t classes = 1;
  std::vector<std::int64_t> widths = {};  // of a linear head's terms; with none the logits are an input
  DType dtype = DType::bf16;
  CrossEntropyOptions options = {};
  Layout layout = {};
  double mean = 0;  // of the logits that are an input
  double deviation = 1;
  bool bias = false;
  bool frozen = false;  // the first term's weight
  std::int64_t scratch_bytes = LinearCrossEntropyOptions{}.scratch_bytes;
  // As in pretraining: every token counts, and only the gradients of the mean are outputs. Otherwise each fifth token
  // is ignored, and each loss is an output with a weight of its own.
  bool averaged = false;
  std::int64_t distinct_tokens = 0;  // if not zero, x's other rows are shuffles of so many; see Symmetry
};

std::string text_of(const LossSpec& spec);

// Both passes. Its inputs are the logits, or each term's x and weight and any bias; then target and dlosses.
class LossWorkload : public Workload {
 public:
  explicit LossWorkload(const LossSpec& spec);

  void run(const Context& context) const override;
  double flops() const override;
  double bytes() const override;

 private:
  struct Term {
    GuardedTensor* x;
    GuardedTensor* weight;
    const GuardedTensor* dx = nullptr;
    const GuardedTensor* dweight = nullptr;
  };

  void add_head();
  void add_head_gradients(double bound);
  void finish_inputs() override;
  Symmetry symmetry() const;
  const LossReference& reference() const;

  LossSpec spec_;
  std::vector<Term> terms_;
  const GuardedTensor* logits_ = nullptr;
  const GuardedTensor* bias_ = nullptr;
  GuardedTensor* target_ = nullptr;
  const GuardedTensor* dlosses_ = nullptr;
  const GuardedTensor* losses_ = nullptr;
  const GuardedTensor* statistics_ = nullptr;
  const GuardedTensor* dlogits_ = nullptr;
  const GuardedTensor* dbias_ = nullptr;
  mutable std::unique_ptr<LossReference> reference_;
};

}  // namespace ridgeline::workloads
