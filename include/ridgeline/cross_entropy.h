// The cross-entropy of each token's logits against its target class, computed in fp32.
//
// Any extent but the classes' may be zero and any strides will do, but an output may overlap neither itself nor another
// tensor. There are up to 2^30 classes. A target that is neither a class nor ignored throws InvalidArgument on the CPU.
// On a card, where the op cannot read it first, that token's loss and gradients are NaN.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "ridgeline/context.h"
#include "ridgeline/tensor.h"

namespace ridgeline {

// With scores s, which are the logits after any cap, and lse = log(sum(exp(s))):
//   loss = lse - (1 - label_smoothing) * s[target] - label_smoothing * mean(s) + z_loss * lse^2
struct CrossEntropyOptions {
  int ignore_index = -100;  // such a token's loss and gradients are 0, whatever its logits
  float label_smoothing = 0;
  std::optional<float> softcap = {};  // s = softcap * tanh(logit / softcap)
  float z_loss = 0;
};

// logits is [..., V] in fp16, bf16 or fp32. target is [...] in int32, and losses [...] in fp32. statistics is [..., 2]
// in fp32, and is only for the backward pass to read.
void cross_entropy(const Context& context, const TensorView& losses, const TensorView& statistics,
                   const TensorView& logits, const TensorView& target, const CrossEntropyOptions& options = {});

// dlosses is [...] in fp32; for a sum or a mean, give one element zero strides. dlogits is like logits.
void cross_entropy_backward(const Context& context, const TensorView& dlogits, const TensorView& dlosses,
                            const TensorView& statistics, const TensorView& logits, const TensorView& target,
                            const CrossEntropyOptions& options = {});

// x [M, K] times the transpose of weight [V, K]. A gradient is written if it is given, and is like its tensor.
struct LinearTerm {
  TensorView x;
  TensorView weight;
  std::optional<TensorView> dx = {};
  std::optional<TensorView> dweight = {};
};

struct LinearCrossEntropyOptions {
  CrossEntropyOptions loss = {};
  std::optional<TensorView> bias = {};  // [V], in fp16, bf16 or fp32
  std::optional<TensorView> dbias = {};
  std::optional<TensorView> dlosses = {};  // [M] in fp32, which any gradient needs
  bool allow_tf32 = false;
  // For the logits of one chunk of tokens. A weight's gradient is rounded once a chunk, so then there are at most 8.
  std::int64_t scratch_bytes = std::int64_t{768} << 20;
};

// The losses [M] of logits that are the sum of the terms and the bias, and in the same pass their gradients. The terms
// share one dtype, fp16, bf16 or fp32, to which the logits are rounded. A head with LoRA has two.
void linear_cross_entropy(const Context& context, const TensorView& losses, std::span<const LinearTerm> terms,
                          const TensorView& target, const LinearCrossEntropyOptions& options = {});

}  // namespace ridgeline
