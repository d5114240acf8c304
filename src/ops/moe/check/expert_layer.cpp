#include "ops/moe/check/expert_layer.h"

#include <array>
#include <cmath>
#include <cstring>

#include "runtime/elements.h"
#include "runtime/parallel.h"

namespace ridgeline::workloads {
namespace {

constexpr std::int64_t kBlockValues = 32;
constexpr std::int64_t kScaleBlock = ExpertsSpec::kScaleBlock;
using Block = std::array<std::uint8_t, kBlockValues / 2>;

// For tokens of deviation 1, gpt-oss's limit then clamps one value in twelve.
constexpr double kGain = 4;

TensorSpec values_spec(const std::string& name, const MoeFormat& format, const Dims& shape) {
  if (!format.mxfp4) return {name, format.activations, shape};
  return {name, DType::uint8, {shape[0], shape[1], shape[2] / kBlockValues, sizeof(Block)}};
}

Dims scale_shape(Scaled scaled, const Dims& weights) {
  if (scaled == Scaled::tensor) return {1};
  return scaled == Scaled::expert ? Dims{weights[0]} : Dims{weights[0], weights[1]};
}

// Quantised normal values. Drawing whole blocks from these fills gigabytes in a moment.
struct BlockPool {
  static constexpr std::int64_t kSize = 4096;

  BlockPool(double deviation, std::uint64_t seed) {
    std::vector<float> values(kSize * kBlockValues);
    fill_values(values.data(), DType::fp32, {0, 1, std::ssize(values)}, {.deviation = deviation}, seed);
    quantize_mxfp4({}, {{blocks.data(), DType::uint8, {kSize, sizeof(Block)}}, {scales.data(), DType::uint8, {kSize}}},
                   {values.data(), DType::fp32, {kSize * kBlockValues}});
  }

  std::vector<Block> blocks = std::vector<Block>(kSize);
  std::vector<std::uint8_t> scales = std::vector<std::uint8_t>(kSize);
};

}  // namespace

ExpertLayer::ExpertLayer(const ExpertsSpec& spec, Which which)
    : spec_(spec),
      which_(which),
      shape_(which == Which::first ? Dims{spec.count, 2 * spec.hidden, spec.width}
                                   : Dims{spec.count, spec.width, spec.hidden}),
      values_(values_spec(which == Which::first ? "w1" : "w2", spec.format, shape_)) {
  const auto declare = [&](const char* part, DType dtype, const Dims& shape) {
    return GuardedTensor({values_.name() + part, dtype, shape});
  };
  if (spec.format.mxfp4) {
    block_scales_ = declare("'s scales", DType::uint8, {shape_[0], shape_[1], shape_[2] / kBlockValues});
    storage_ = declare(" as packed", DType::uint8, {packed_expert_bytes(shape_)});
  }
  if (spec.format == kFp8Fp8 && spec.scaled != Scaled::nothing) {
    scale_ = declare("'s scale", DType::fp32, scale_shape(spec.scaled, shape_));
  }
  if (spec.format.block_scaled) {
    scale_ = declare("'s scale", DType::fp32,
                     {shape_[0], ceil_div(shape_[1], kScaleBlock), ceil_div(shape_[2], kScaleBlock)});
  }
  if (spec.biases) bias_ = declare("'s bias", *spec.biases, {shape_[0], shape_[1]});
}

void ExpertLayer::allocate(Device device) {
  const bool first = which_ == Which::first;
  std::uint64_t seed = first ? 100 : 200;
  const auto fill = [&](GuardedTensor& tensor, const Normal& normal) {
    tensor.allocate(device);
    tensor.fill(normal, ++seed);
  };
  const double deviation = (first ? kGain : 1) / std::sqrt(static_cast<double>(shape_[2]));
  if (bias_) fill(*bias_, {.deviation = first ? 1 : kGain});
  if (scale_) fill(*scale_, {.mean = deviation, .deviation = deviation / (spec_.format.block_scaled ? 2 : 5)});
  if (!spec_.format.mxfp4) {
    fill(values_, {.deviation = scale_ ? 1 : deviation});
    return make_room_for_outliers();
  }

  for (GuardedTensor* const tensor : {&values_, &*block_scales_, &*storage_}) tensor->allocate(device);
  fill_mxfp4(deviation, ++seed);
  storage_->poison();
  packed_ = pack_experts({.device = device}, storage_->view(), {values_.view(), block_scales_->view()},
                         {spec_.format.activations, first ? spec_.gate_order : GateOrder::interleaved});
  storage_->download();
}

// A huge bias makes the outliers among the hidden values.
void ExpertLayer::make_room_for_outliers() {
  if (spec_.outliers == 0) return;
  for (std::int64_t at = 0; at < values_.element_count(); ++at) {
    if (spec_.is_outlier(at % shape_[2]))
      std::memset(values_.host_data<std::byte>() + (at * size_of(values_.dtype())), 0, size_of(values_.dtype()));
  }
  values_.upload();
  if (which_ == Which::second || !bias_) return;
  for (std::int64_t at = 0; at < bias_->element_count(); ++at) {
    const std::int64_t row = at % shape_[1];
    if (spec_.is_outlier(spec_.gate_order == GateOrder::stacked ? row % spec_.hidden : row / 2))
      store_float(bias_->host_view().data(), bias_->dtype(), at, static_cast<float>(std::sqrt(spec_.outliers)));
  }
  bias_->upload();
}

void ExpertLayer::fill_mxfp4(double deviation, std::uint64_t seed) {
  const BlockPool pool(deviation, seed);
  auto* const blocks = values_.host_data<Block>();
  auto* const scales = block_scales_->host_data<std::uint8_t>();
  parallel_for(block_scales_->element_count(), 1 << 16, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      const std::uint64_t draw = scramble((seed << 48U) + static_cast<std::uint64_t>(i));
      blocks[i] = pool.blocks[draw % BlockPool::kSize];
      scales[i] = pool.scales[draw % BlockPool::kSize];
      if (spec_.spread == 0) continue;
      scales[i] = static_cast<std::uint8_t>(scales[i] + spec_.shift_of(i % block_scales_->columns()));
      if (const std::uint64_t kind = draw >> 59U; kind < 3) {  // zeros of either sign, whose scale must not matter
        blocks[i].fill(kind == 0 ? 0x88 : 0);
        scales[i] = kind == 1 ? 254 : 0;
      }
    }
  });
  values_.upload();
  block_scales_->upload();
}

ExpertWeights ExpertLayer::weights() const {
  if (!packed_) return values_.view();
  return PackedExperts{storage_->view(), packed_->shape, packed_->options, packed_->encoding};
}

void ExpertLayer::read_mxfp4(std::int64_t row, std::span<double> values) const {
  static constexpr std::array<double, 16> kCodes{0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6};
  const std::int64_t count = block_scales_->columns();
  const Block* const blocks = values_.host_data<Block>() + (row * count);
  const std::uint8_t* const scales = block_scales_->host_data<std::uint8_t>() + (row * count);
  auto value = values.begin();
  for (std::int64_t block = 0; block < count; ++block) {
    const double scale = std::ldexp(1.0, scales[block] - 127);
    for (const std::uint8_t byte : blocks[block]) {
      *value++ = kCodes[byte % 16] * scale;
      *value++ = kCodes[byte / 16] * scale;
    }
  }
}

void ExpertLayer::read_row(std::int64_t row, std::span<double> values) const {
  if (spec_.format.mxfp4) return read_mxfp4(row, values);
  values_.read_row(row, values);
  if (!scale_) return;
  if (spec_.format.block_scaled) {
    const std::int64_t block_row =
        (row / shape_[1] * ceil_div(shape_[1], kScaleBlock)) + (row % shape_[1] / kScaleBlock);
    for (std::int64_t column = 0; double& value : values) value *= scale_->value_at(block_row, column++ / kScaleBlock);
    return;
  }
  const double scale = scale_->host_data<float>()[row / (values_.rows() / scale_->element_count())];
  for (double& value : values) value *= scale;
}

double ExpertLayer::bias_of(std::int64_t row) const {
  return bias_ ? bias_->value_at(row / shape_[1], row % shape_[1]) : 0;
}

std::vector<GuardedTensor*> ExpertLayer::tensors() {
  std::vector<GuardedTensor*> all{&values_};
  for (auto* const tensor : {&block_scales_, &storage_, &scale_, &bias_}) {
    if (*tensor) all.push_back(&**tensor);
  }
  return all;
}

double ExpertLayer::bytes_per_expert() const {
  std::int64_t bytes = values_.element_bytes();
  for (const auto* const tensor : {&block_scales_, &scale_, &bias_}) bytes += *tensor ? (*tensor)->element_bytes() : 0;
  return static_cast<double>(bytes) / static_cast<double>(shape_[0]);
}

}  // namespace ridgeline::workloads
