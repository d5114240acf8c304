// Linear layers on a few tokens, with what a model does before and after them.
#pragma once

#include <cstddef>

#include "kernel/epilogue/activations.h"
#include "runtime/elements.h"
#include "runtime/kernel_table.h"

namespace ridgeline::ops::matmul::gemv {

constexpr int kMaxLayers = 3;
constexpr int kMaxTokens = 8;
constexpr int kMostBeforeStreamK = 2;  // tokens
constexpr int kMaxStreamTokens = 64;   // that share a reading of the weights
constexpr int kMaxNormedRows = 4096;   // of a result whose norm the stream-K kernel takes
constexpr int kMaxColumns = 1 << 16;

// Dense rows. Null if it is absent.
struct Rows {
  std::byte* data = nullptr;
  std::int64_t pitch = 0;  // bytes

  RIDGELINE_HOST_DEVICE std::byte* operator[](int row) const { return data + (row * pitch); }
  bool is_aligned() const { return (reinterpret_cast<std::intptr_t>(data) | pitch) % 16 == 0; }
};

struct Layer {
  Rows weight = {};
  Rows out = {};
  const void* bias = nullptr;  // dense
  int rows = 0;
  DType bias_dtype = DType::fp32;
};

enum class Gate : std::uint8_t { none, silu, gelu, gelu_tanh };

// Of the weights: x's own dtype, e4m3 in blocks of 128 x 128, or a checkpoint's MXFP4, which only stream-K takes.
enum class Format : std::uint8_t { plain, fp8, mxfp4 };

// The values in two bytes.
RIDGELINE_HOST_DEVICE constexpr int packing_of(Format format) { return 1 << static_cast<int>(format); }

// x is in 16 bits. Its rows and the weights' are whole, aligned vectors.
struct Problem {
  Rows x = {};
  int tokens = 0;
  int columns = 0;
  int layer_count = 1;
  DType dtype = DType::bf16;
  Gate gate = Gate::none;  // of the first layer, which multiplies the second into the first's `out`
  Format format = Format::plain;
  bool settled = false;  // whether the weights are sure not to be written by the previous kernel

  // With a weight, the GEMV takes the rms_norm of x first, and the stream-K kernel that of its result last.
  const void* norm_weight = nullptr;
  float eps = 0;
  float weight_offset = 0;
  Rows normed = {};

  Rows residual = {};  // is added to a lone layer's result
  Layer layers[kMaxLayers] = {};
  Rows scales[kMaxLayers] = {};  // of quantised weights
};

RIDGELINE_HOST_DEVICE float gated(Gate gate, float value, float up) {
  if (gate == Gate::silu) return silu(value).value * up;
  return (gate == Gate::gelu ? gelu(value) : gelu_tanh(value)).value * up;
}

// Whether a block has room for all of x, which it needs in order to apply the norm.
bool holds_tokens(const Problem& problem, const DeviceFacts& device);
void launch(const Problem& problem, const Call& call);
void launch_stream_k(const Problem& problem, const Call& call);
void launch_sm80_stream_k(const Problem& problem, const Call& call);  // of quantised weights

}  // namespace ridgeline::ops::matmul::gemv
