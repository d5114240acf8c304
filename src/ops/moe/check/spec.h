#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <vector>

#include "harness/workloads/layout.h"
#include "ridgeline/moe.h"

namespace ridgeline::workloads {

// Activations and weights, under the names that triton_kernels gives them.
struct MoeFormat {
  std::string_view name;
  DType activations;
  bool mxfp4;
  bool block_scaled = false;

  bool operator==(const MoeFormat&) const = default;
};

constexpr MoeFormat kFp8Fp8{"fp8x-fp8w", DType::e4m3, false};
constexpr MoeFormat kFp8Blocks{"fp8x-blockw", DType::e4m3, false, true};  // our own name
constexpr MoeFormat kFp8Mx4{"fp8x-mx4w", DType::e4m3, true};
constexpr MoeFormat kBf16Mx4{"bf16x-mx4w", DType::bf16, true};
constexpr MoeFormat kBf16Bf16{"bf16x-bf16w", DType::bf16, false};
inline constexpr std::array kMoeFormats{kFp8Fp8, kFp8Blocks, kFp8Mx4, kBf16Mx4, kBf16Bf16};

// What has a scale of its own.
enum class Scaled : std::uint8_t { nothing, tensor, expert, row };

struct ExpertsSpec {
  MoeFormat format = kBf16Bf16;
  std::int64_t count = 4;
  std::int64_t width = 64;
  std::int64_t hidden = 32;
  GateOrder gate_order = GateOrder::interleaved;
  std::optional<DType> biases = DType::bf16;
  Scaled scaled = Scaled::tensor;  // only of e4m3 weights
  // Only of MXFP4 weights. A row's blocks take turns at three levels, of which the outer two are this many exponents
  // apart, and some blocks are zero.
  int spread = 0;
  // Of other weights. Every third block of 128 of the activations is this many times larger, in most tokens, and
  // meets weights of zero, which leave the rest of the token to show.
  double outliers = 0;

  static constexpr std::int64_t kScaleBlock = 128;
  bool is_outlier(std::int64_t column) const { return outliers != 0 && column / kScaleBlock % 3 == 1; }

  bool operator==(const ExpertsSpec&) const = default;

  static constexpr int kLevels = 3;

  // What the block's level adds to its exponent. Only a spread too wide to fit below the usual size reaches above it.
  int shift_of(std::int64_t block) const {
    return std::max(spread - 100, 0) - (static_cast<int>(block % kLevels) * spread / (kLevels - 1));
  }
};

struct MoeSpec {
  ExpertsSpec experts = {};
  std::int64_t tokens = 1;
  std::int64_t top_k = 4;
  std::int64_t first_expert = 0;
  Swiglu swiglu = {};

  // The whole layer, with a router that knows this many experts. Zero for moe_experts, on drawn ids.
  std::int64_t routed = 0;
  double router_bias = 0;  // its deviation, where the other part of a logit has about 1; zero for none

  // Only for moe_experts.
  std::vector<std::int64_t> counts = {};  // of the ids that name each expert; any that are left over are -1
  bool bad_ids = false;                   // some name no expert, and have NaN for a weight
  DType route_weights = DType::fp32;
  DType x = DType::bf16;
  Scaled x_scaled = Scaled::nothing;  // only of e4m3 tokens

  DType out = DType::bf16;
  Layout layout = {};    // of x, out, the ids and their weights
  double deviation = 1;  // of x

  // If this is a shard, what the published tables count for it in place of top_k * hidden: an even share of the layer.
  std::optional<double> nominal_hidden_per_token = {};
};

std::string text_of(const MoeSpec& spec);

// What `verify` runs.
std::vector<MoeSpec> moe_edge_specs(bool quick);

}  // namespace ridgeline::workloads
