// Ops over the last dimension of a tensor, computed in fp32 and rounded once.
//
// Unless an op says otherwise, its tensors share one shape and one dtype: fp16, bf16 or fp32. Any extent may be zero
// and any strides will do, but an output may overlap neither itself nor another tensor. Only the norms work in place.
#pragma once

#include <optional>

#include "ridgeline/context.h"
#include "ridgeline/tensor.h"

namespace ridgeline {

// out = x + y. To broadcast an input, give it zero strides.
void add(const Context& context, const TensorView& out, const TensorView& x, const TensorView& y);

// out = silu(gate) * up, where silu(g) = g * sigmoid(g).
void swiglu(const Context& context, const TensorView& out, const TensorView& gate, const TensorView& up);

void swiglu_backward(const Context& context, const TensorView& dgate, const TensorView& dup, const TensorView& dy,
                     const TensorView& gate, const TensorView& up);

struct GegluOptions {
  bool approximate = true;  // by tanh, as Gemma does; otherwise gelu has the normal distribution itself
};

// out = gelu(gate) * up.
void geglu(const Context& context, const TensorView& out, const TensorView& gate, const TensorView& up,
           const GegluOptions& options = {});
void geglu_backward(const Context& context, const TensorView& dgate, const TensorView& dup, const TensorView& dy,
                    const TensorView& gate, const TensorView& up, const GegluOptions& options = {});

struct RopeOptions {
  bool interleaved = false;  // pairs are neighbours, rather than one element from each half of what is turned
  // How many columns are turned, from the first. By default twice those of cos, or as many if that would be too many.
  std::optional<std::int64_t> rotary_dim = {};
};

// The rotary position embedding. Each pair (a, b) becomes (a * cos - b * sin, b * cos + a * sin), and the columns that
// are not turned are copied. cos and sin have x's shape, but a column for each turned pair, or else one for each turned
// element. To share them between heads, give them zero strides.
void rope(const Context& context, const TensorView& out, const TensorView& x, const TensorView& cos,
          const TensorView& sin, const RopeOptions& options = {});

// Turns the gradient of rope's output into that of x.
void rope_backward(const Context& context, const TensorView& dx, const TensorView& dy, const TensorView& cos,
                   const TensorView& sin, const RopeOptions& options = {});

// out is fp32, and has x's shape without the last dimension.
void row_sum(const Context& context, const TensorView& out, const TensorView& x);

// A row that holds NaN or +inf, or nothing but -inf, gives NaN throughout.
void softmax(const Context& context, const TensorView& out, const TensorView& x);

// dx = y * (dy - sum(y * dy)), where y is softmax's output.
void softmax_backward(const Context& context, const TensorView& dx, const TensorView& dy, const TensorView& y);

struct RmsNormOptions {
  float eps = 1e-5F;
  std::optional<TensorView> residual = {};
  std::optional<TensorView> sum = {};  // an output: receives z
  float weight_offset = 0;             // is added to the weight, in fp32
};

// out = z / sqrt(mean(z^2) + eps) * weight, where z = x + residual is not rounded.
// weight has one element a column, in x's dtype or in fp32. out may be x itself.
void rms_norm(const Context& context, const TensorView& out, const TensorView& x, const TensorView& weight,
              const RmsNormOptions& options = {});

struct RmsNormBackwardOptions {
  float eps = 1e-5F;
  std::optional<TensorView> residual = {};
  std::optional<TensorView> dsum = {};  // the gradient of RmsNormOptions::sum
  float weight_offset = 0;
};

// The gradients of rms_norm, from dy and the forward pass's inputs. dx is the residual's gradient too.
// dweight has weight's shape and dtype and is bitwise repeatable; leave it out for a frozen weight.
void rms_norm_backward(const Context& context, const TensorView& dx, const std::optional<TensorView>& dweight,
                       const TensorView& dy, const TensorView& x, const TensorView& weight,
                       const RmsNormBackwardOptions& options = {});

struct LayerNormOptions {
  float eps = 1e-5F;
  std::optional<TensorView> bias = {};  // like the weight
  std::optional<TensorView> residual = {};
  std::optional<TensorView> sum = {};
};

// out = (z - mean(z)) / sqrt(variance(z) + eps) * weight + bias. All else is as in rms_norm.
void layer_norm(const Context& context, const TensorView& out, const TensorView& x, const TensorView& weight,
                const LayerNormOptions& options = {});

struct LayerNormBackwardOptions {
  float eps = 1e-5F;
  std::optional<TensorView> residual = {};
  std::optional<TensorView> dsum = {};
};

// As rms_norm_backward. dbias is like dweight, and either may be left out.
void layer_norm_backward(const Context& context, const TensorView& dx, const std::optional<TensorView>& dweight,
                         const std::optional<TensorView>& dbias, const TensorView& dy, const TensorView& x,
                         const TensorView& weight, const LayerNormBackwardOptions& options = {});

}  // namespace ridgeline
