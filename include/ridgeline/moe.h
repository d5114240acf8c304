// The mixture-of-experts layer, for inference. Expert e turns a token x into
//
//   (gate, linear) = w1[e] @ x + b1[e]
//   hidden = g * sigmoid(alpha * g) * (clamp(linear, -limit, limit) + linear_offset), where g = min(gate, limit)
//   y = w2[e] @ hidden + b2[e]
//
// and the layer gives the weighted sum of the y of each token's experts.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <variant>

#include "ridgeline/mxfp4.h"

namespace ridgeline {

// Of w1's rows: gate, linear, gate, linear and so on, or all the gates and then the rest.
enum class GateOrder : std::uint8_t { interleaved, stacked };

// The defaults are gpt-oss's.
struct Swiglu {
  float alpha = 1.702F;
  float limit = 7;
  float linear_offset = 1;

  // silu(gate) * linear, as in Mixtral and Qwen.
  static constexpr Swiglu plain() { return {1, std::numeric_limits<float>::infinity(), 0}; }
};

struct PackOptions {
  DType activations = DType::bf16;                // what the weights will multiply: bf16 or e4m3
  GateOrder gate_order = GateOrder::interleaved;  // leave this for w2
  // For experts that are packed a few at a time, which must all get one encoding: the largest that any of them needs.
  int least_encoding = 0;
};

// Only pack_experts makes these. Their bytes and encoding may change between releases, so store the checkpoint instead.
struct PackedExperts {
  TensorView storage;
  Dims shape;  // [experts, out, in]
  PackOptions options;
  int encoding;
};

// For weights of the shape [experts, out, in]. The default is enough for either kind of activations. Each expert takes
// an equal part of the bytes for its own kind, in order.
std::int64_t packed_expert_bytes(const Dims& shape, DType activations = DType::e4m3);

// Rearranges MXFP4 weights into `storage`, which is dense uint8 [packed_expert_bytes] and starts on 16 bytes. No value
// changes. Unlike any other op this waits for the stream, since the spread of the scales decides the encoding.
PackedExperts pack_experts(const Context& context, const TensorView& storage, const Mxfp4View& weights,
                           const PackOptions& options = {});

// Gives back the blocks and scales that were packed, bit for bit.
void unpack_experts(const Context& context, const Mxfp4View& out, const PackedExperts& packed);

// A tensor is bf16 or e4m3, is dense and starts on 16 bytes. It multiplies activations of its own dtype.
using ExpertWeights = std::variant<TensorView, PackedExperts>;

// Up to 1024 of them. Both widths are multiples of 32, and both weights multiply the same dtype.
struct Experts {
  ExpertWeights w1;  // [experts, 2 * hidden, width]
  ExpertWeights w2;  // [experts, width, hidden]
  // [experts, out], in fp16, bf16 or fp32.
  std::optional<TensorView> b1 = {};
  std::optional<TensorView> b2 = {};
  // For e4m3 weights, which are multiplied by these: fp32 with one element, or [experts], or [experts, out], or
  // [experts, out / 128, in / 128] for blocks, with those counts rounded up.
  std::optional<TensorView> scale1 = {};
  std::optional<TensorView> scale2 = {};
  GateOrder gate_order = GateOrder::interleaved;
  Swiglu swiglu = {};
};

// Picks each token's k largest logits, where ties go to the lower expert, and takes the softmax of those. A NaN counts
// as the largest. logits is [tokens, experts] in fp16, bf16 or fp32. ids is int32 [tokens, k], ascending, with k up to
// 16; weights is fp32 [tokens, k].
void moe_route(const Context& context, const TensorView& ids, const TensorView& weights, const TensorView& logits);

struct MoeExpertsOptions {
  std::optional<TensorView> scale_x = {};  // for e4m3 tokens: fp32, with one element or [tokens]
  std::int64_t first_expert = 0;           // the id of the first of these experts
};

// out[t] = sum over j of weights[t, j] * expert(ids[t, j], x[t]). An id that names none of the experts adds nothing.
//
// x is [tokens, width] in bf16 or e4m3, and out the same in fp16, bf16 or fp32. Weights are fp16, bf16 or fp32. Where
// the experts multiply e4m3, a bf16 token is first rounded to that, under powers of two that suit the peak of each
// 128 values.
void moe_experts(const Context& context, const TensorView& out, const TensorView& x, const TensorView& ids,
                 const TensorView& weights, const Experts& experts, const MoeExpertsOptions& options = {});

struct MoeOptions {
  std::int64_t top_k = 4;
  std::optional<TensorView> router_bias = {};  // [router's experts]
  std::int64_t first_expert = 0;               // for a router that knows more experts than these
};

// The whole layer: bf16 logits from x @ router_weight' + router_bias, then moe_route and moe_experts. x is bf16, and so
// is router_weight, [router's experts, width].
void moe(const Context& context, const TensorView& out, const TensorView& x, const TensorView& router_weight,
         const Experts& experts, const MoeOptions& options = {});

}  // namespace ridgeline
