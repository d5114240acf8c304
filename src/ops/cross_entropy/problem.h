// A cross-entropy as its kernels see it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "kernel/statistics.h"
#include "ridgeline/cross_entropy.h"
#include "runtime/arguments.h"
#include "runtime/portable.h"

namespace ridgeline::ops::cross_entropy {

using Leading = std::array<std::int64_t, Dims::kMaxRank - 1>;

// What a tensor holds for each token. Its data is null if it is absent.
struct Operand {
  void* data = nullptr;
  Leading strides = {};
  std::int64_t step = 0;  // along the classes or the statistics
};

// What the GEMM that made the logits found of each part of a token's. Four tokens' lie together, since a warp of it
// writes those at once.
struct Parts {
  static constexpr int kClasses = 64;

  gpu::ExpSum* data = nullptr;
  int count = 0;  // of a token

  std::int64_t size_for(std::int64_t tokens) const { return round_up(tokens, 4) * count; }
  RIDGELINE_HOST_DEVICE gpu::ExpSum& at(std::int64_t token, int part) const {
    return data[(4 * ((token / 4 * count) + part)) + (token % 4)];
  }
};

// With losses it is a forward pass, with dlogits a backward pass, and with both dlogits may be the logits.
struct Problem {
  std::int64_t tokens = 0;
  int classes = 0;
  int rank = 0;  // of the tokens
  Leading extents = {};
  DType dtype = DType::fp32;
  Operand logits = {};
  Operand target = {};
  Operand losses = {};
  Operand statistics = {};
  Operand dlosses = {};
  Operand dlogits = {};
  int ignore_index = 0;
  float smoothing = 0;
  float softcap = 0;  // zero for none
  float z_loss = 0;
  Parts parts = {};  // only with neither smoothing nor a cap

  template <class Element>
  RIDGELINE_HOST_DEVICE Element* at(const Operand& operand, std::int64_t token) const {
    auto* element = static_cast<Element*>(operand.data);
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (int dim = rank - 1; dim > 0; --dim) {
      element += token % extents[dim] * operand.strides[dim];
      token /= extents[dim];
    }
    return element + (token * operand.strides[0]);
  }
};

struct Tensors {
  TensorView logits;
  TensorView target;
  std::optional<TensorView> losses = {};
  std::optional<TensorView> statistics = {};
  std::optional<TensorView> dlosses = {};
  std::optional<TensorView> dlogits = {};
};

// These throw InvalidArgument.
void check_settings(std::string_view op, std::int64_t classes, const CrossEntropyOptions& options);
// Reads the targets, if they are on the CPU.
void check_targets(std::string_view op, Device device, const Problem& problem);

// Of tensors that fit together.
Problem lower(const Tensors& tensors, const CrossEntropyOptions& options);

}  // namespace ridgeline::ops::cross_entropy
