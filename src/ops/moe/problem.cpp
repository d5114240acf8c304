#include "ops/moe/problem.h"

#include <algorithm>
#include <cmath>

#include "ridgeline/error.h"
#include "runtime/text.h"

namespace ridgeline::ops::moe {
namespace {

struct Names {
  const char* weights;
  const char* bias;
  const char* scale;
};

DType activations_of(const ExpertWeights& weights) {
  const auto* packed = std::get_if<PackedExperts>(&weights);
  return packed == nullptr ? std::get<TensorView>(weights).dtype() : packed->options.activations;
}

Matrices lower_dense(const char* op, const char* name, const TensorView& view) {
  Matrices matrices = matrices_of_shape(op, name, view.shape());
  if (view.dtype() != DType::bf16 && view.dtype() != DType::e4m3) {
    fail<InvalidArgument>(op, ": ", name, " is ", view.dtype(), "; it must be bf16, e4m3 or packed MXFP4");
  }
  const Dims& strides = view.strides();
  const bool dense = strides[2] == 1 && strides[1] == matrices.columns &&
                     (matrices.experts == 1 || strides[0] == std::int64_t{matrices.rows} * matrices.columns);
  if (matrices.experts > 0 && (!dense || reinterpret_cast<std::uintptr_t>(view.data()) % 16 != 0)) {
    fail<InvalidArgument>(op, ": ", name, " is ", view.shape(), " with strides ", strides, " at ", view.data(),
                          "; it must be dense and start on 16 bytes, so copy it once");
  }
  matrices.data = static_cast<std::byte*>(view.data());
  matrices.encoding = view.dtype() == DType::bf16 ? Encoding::bf16 : Encoding::e4m3;
  return matrices;
}

Matrices lower_packed(const char* op, const char* name, const PackedExperts& packed, GateOrder order) {
  Matrices matrices = matrices_of(op, name, packed);
  if (packed.options.gate_order != order) {
    fail<InvalidArgument>(op, ": ", name,
                          " was packed for another gate_order; w1's must be the experts', and w2's interleaved");
  }
  if (matrices.encoding != Encoding::checkpoint && matrices.experts > 0)
    matrices.scales = {matrices.bases(0), matrices.expert_bytes / size_of(DType::fp32), 1};
  return matrices;
}

Matrices lower_weights(const char* op, const Names& names, const ExpertWeights& weights, GateOrder order,
                       const std::optional<TensorView>& bias, const std::optional<TensorView>& scale) {
  const auto* packed = std::get_if<PackedExperts>(&weights);
  Matrices matrices = packed == nullptr ? lower_dense(op, names.weights, std::get<TensorView>(weights))
                                        : lower_packed(op, names.weights, *packed, order);
  matrices.stacked = order == GateOrder::stacked;
  const Dims each_row{matrices.experts, matrices.rows};
  if (bias) {
    if (bias->shape() != each_row || !is_half_or_fp32(bias->dtype())) {
      fail<InvalidArgument>(op, ": ", names.bias, " is ", bias->dtype(), ' ', bias->shape(), "; it must be ", each_row,
                            " in fp16, bf16 or fp32");
    }
    matrices.bias = Grid::of(*bias);
  }
  if (scale) {
    if (matrices.encoding != Encoding::e4m3) {
      fail<InvalidArgument>(op, ": ", names.scale, " is for e4m3 weights, which ", names.weights, " is not");
    }
    const Dims each_block{matrices.experts, ceil_div(matrices.rows, kScaleBlock),
                          ceil_div(matrices.columns, kScaleBlock)};
    const Dims& shape = scale->shape();
    const bool fits = scale->element_count() == 1 || shape == each_row || shape == Dims{matrices.experts};
    if (!(fits || shape == each_block) || scale->dtype() != DType::fp32) {
      fail<InvalidArgument>(op, ": ", names.scale, " is ", scale->dtype(), ' ', shape,
                            "; it must be fp32, with one element, [", matrices.experts, "], ", each_row, " or ",
                            each_block);
    }
    if (shape == each_block) {
      const Dims& strides = scale->strides();
      matrices.blocks = {static_cast<const float*>(scale->data()), {strides[0], strides[1], strides[2]}};
    } else {
      matrices.scales = Grid::of(*scale);
    }
  }
  return matrices;
}

void check_swiglu(const char* op, const Swiglu& swiglu) {
  if (swiglu.alpha > 0 && std::isfinite(swiglu.alpha) && swiglu.limit > 0 && std::isfinite(swiglu.linear_offset))
    return;
  fail<InvalidArgument>(op, ": alpha, limit and linear_offset are ", swiglu.alpha, ", ", swiglu.limit, " and ",
                        swiglu.linear_offset, "; the first two must be positive, and only limit may be infinite");
}

void check_tokens(const char* op, const TensorView& out, const TensorView& x, int width) {
  if (x.rank() != 2 || x.shape()[1] != width || (x.dtype() != DType::bf16 && x.dtype() != DType::e4m3)) {
    fail<InvalidArgument>(op, ": x is ", x.dtype(), ' ', x.shape(), "; it must be [tokens, ", width,
                          "] in bf16 or e4m3");
  }
  if (x.shape()[0] > kMaxTokens)
    fail<InvalidArgument>(op, ": x is ", x.shape(), "; give up to ", kMaxTokens, " tokens a call");
  if (out.shape() != x.shape() || !is_half_or_fp32(out.dtype())) {
    fail<InvalidArgument>(op, ": out is ", out.dtype(), ' ', out.shape(), "; it must be ", x.shape(),
                          " in fp16, bf16 or fp32");
  }
}

Grid lower_token_scales(const char* op, const TensorView& scale, const TensorView& x) {
  if (x.dtype() != DType::e4m3) fail<InvalidArgument>(op, ": scale_x is for e4m3 tokens, and these are ", x.dtype());
  if (scale.dtype() != DType::fp32 || (scale.element_count() != 1 && scale.shape() != Dims{x.shape()[0]})) {
    fail<InvalidArgument>(op, ": scale_x is ", scale.dtype(), ' ', scale.shape(),
                          "; it must be fp32, with one element or [", x.shape()[0], "]");
  }
  return Grid::of(scale);
}

}  // namespace

Matrices matrices_of_shape(const char* op, const char* name, const Dims& shape) {
  const auto is_width = [](std::int64_t width) {
    return width > 0 && width % kBlockColumns == 0 && width <= kMaxWidth;
  };
  if (shape.size() != 3 || shape[0] < 0 || shape[0] > kMaxExperts || !is_width(shape[1]) || !is_width(shape[2])) {
    fail<InvalidArgument>(op, ": ", name, " is ", shape, "; it must be [experts, out, in], with up to ", kMaxExperts,
                          " experts, and out and in positive multiples of 32 up to ", kMaxWidth);
  }
  return {
      .experts = static_cast<int>(shape[0]), .rows = static_cast<int>(shape[1]), .columns = static_cast<int>(shape[2])};
}

std::int64_t packed_bytes_of_one(const Matrices& matrices, DType activations) {
  const auto start = activations == DType::e4m3 ? StepLayout<ToE5m2>::start : StepLayout<ToBf16>::start;
  return start(matrices.columns, matrices.tiles(), 0) + (std::int64_t{sizeof(float)} * matrices.rows);
}

Matrices matrices_in(const char* op, const char* name, const TensorView& storage, const Dims& shape,
                     const PackOptions& options) {
  Matrices matrices = matrices_of_shape(op, name, shape);
  if (options.activations != DType::bf16 && options.activations != DType::e4m3) {
    fail<InvalidArgument>(op, ": activations is ", options.activations, "; it must be bf16 or e4m3");
  }
  matrices.expert_bytes = packed_bytes_of_one(matrices, options.activations);
  const std::int64_t bytes = matrices.experts * matrices.expert_bytes;
  const bool fits = storage.dtype() == DType::uint8 && storage.rank() == 1 && storage.shape()[0] >= bytes;
  if (!fits ||
      (bytes > 0 && (storage.strides()[0] != 1 || reinterpret_cast<std::uintptr_t>(storage.data()) % 16 != 0))) {
    fail<InvalidArgument>(op, ": the packed storage is ", storage.dtype(), ' ', storage.shape(), "; for weights ",
                          shape, " it must be dense uint8 [", bytes, "] and start on 16 bytes");
  }
  matrices.data = static_cast<std::byte*>(storage.data());
  matrices.stacked = options.gate_order == GateOrder::stacked;
  return matrices;
}

Matrices matrices_of(const char* op, const char* name, const PackedExperts& packed) {
  Matrices matrices = matrices_in(op, name, packed.storage, packed.shape, packed.options);
  const Encoding least = packed.options.activations == DType::e4m3 ? Encoding::mxfp4_to_e5m2 : Encoding::mxfp4_to_bf16;
  if (packed.encoding < static_cast<int>(least) || packed.encoding > static_cast<int>(Encoding::checkpoint)) {
    fail<InvalidArgument>(op, ": ", name, " has the encoding ", packed.encoding, ", which pack_experts never gives");
  }
  matrices.encoding = static_cast<Encoding>(packed.encoding);
  return matrices;
}

Problem lower(const char* op, const TensorView& out, const TensorView& x, const Experts& experts,
              const MoeExpertsOptions& options) {
  const Matrices w1 =
      lower_weights(op, {"w1", "b1", "scale1"}, experts.w1, experts.gate_order, experts.b1, experts.scale1);
  const Matrices w2 =
      lower_weights(op, {"w2", "b2", "scale2"}, experts.w2, GateOrder::interleaved, experts.b2, experts.scale2);
  if (w1.experts != w2.experts || w1.rows != 2 * w2.columns || w1.columns != w2.rows) {
    fail<InvalidArgument>(op, ": w1 is ", Dims{w1.experts, w1.rows, w1.columns}, " but w2 is ",
                          Dims{w2.experts, w2.rows, w2.columns},
                          "; they must be [experts, 2 * hidden, width] and [experts, width, hidden]");
  }
  if (activations_of(experts.w1) != activations_of(experts.w2)) {
    fail<InvalidArgument>(op, ": w1 multiplies ", activations_of(experts.w1), " but w2 ", activations_of(experts.w2),
                          "; they must agree");
  }
  check_swiglu(op, experts.swiglu);
  check_tokens(op, out, x, w1.columns);
  if (options.first_expert < 0)
    fail<InvalidArgument>(op, ": first_expert is ", options.first_expert, "; it may not be negative");
  return {.tokens = static_cast<int>(x.shape()[0]),
          .first_expert = std::min(options.first_expert, std::int64_t{1} << 32),
          .fp8 = activations_of(experts.w1) == DType::e4m3,
          .out = Grid::of(out),
          .x = Grid::of(x),
          .scale_x = options.scale_x ? lower_token_scales(op, *options.scale_x, x) : Grid{},
          .w1 = w1,
          .w2 = w2,
          .swiglu = experts.swiglu};
}

void give_routing(const char* op, Problem& problem, const TensorView& ids, const TensorView& weights) {
  if (ids.dtype() != DType::int32 || ids.rank() != 2 || ids.shape()[0] != problem.tokens) {
    fail<InvalidArgument>(op, ": ids is ", ids.dtype(), ' ', ids.shape(), "; it must be int32 [", problem.tokens,
                          ", k]");
  }
  check_top_k(op, ids.shape()[1], kMaxTopK);
  if (weights.shape() != ids.shape() || !is_half_or_fp32(weights.dtype())) {
    fail<InvalidArgument>(op, ": weights is ", weights.dtype(), ' ', weights.shape(), "; it must be ", ids.shape(),
                          " in fp16, bf16 or fp32");
  }
  problem.top_k = static_cast<int>(ids.shape()[1]);
  problem.ids = Grid::of(ids);
  problem.weights = Grid::of(weights);
}

void check_top_k(const char* op, std::int64_t top_k, std::int64_t experts) {
  const std::int64_t most = std::min<std::int64_t>(experts, kMaxTopK);
  if (top_k < 1 || top_k > most) {
    fail<InvalidArgument>(op, ": a token has ", top_k, " experts; it may have from 1 to ", most, " here");
  }
}

}  // namespace ridgeline::ops::moe
