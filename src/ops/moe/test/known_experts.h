#pragma once

#include "ops/moe/check/spec.h"
#include "support/known_values.h"

namespace ridgeline {

class KnownExperts : public KnownValues {
 protected:
  // MXFP4 must be able to hold the values, which repeat.
  ExpertWeights weights(const workloads::MoeFormat& format, const Dims& shape, const std::vector<double>& values) {
    using enum DType;
    if (!format.mxfp4) return input(format.activations, shape, values);
    const Dims scales{shape[0], shape[1], shape[2] / 32};
    const Mxfp4View checkpoint{make(uint8, {scales[0], scales[1], scales[2], 16}).view(), make(uint8, scales).view()};
    quantize_mxfp4({.device = GetParam()}, checkpoint, input(fp32, shape, values));
    return pack_experts({.device = GetParam()}, make(uint8, {packed_expert_bytes(shape)}).view(), checkpoint,
                        {format.activations});
  }
};

}  // namespace ridgeline
