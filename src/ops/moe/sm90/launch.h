#pragma once

#include <cuda.h>

#include "ops/moe/sm90/plan.h"
#include "ops/moe/sorted/layer.h"

namespace ridgeline::ops::moe::sm90 {

struct Parameters {
  CUtensorMap map;  // of weights that are not packed
  Gemm gemm;
  int pipeline_bytes;
};

// `transposed` multiplies by packed weights whose rows are its k. Its Gemm's matrices have the transposed shape, and
// neither scales nor a bias. Each 16 of k are the first rows of 8 pairs, and then their second rows.
enum class Form : std::uint8_t { plain, block_scaled, transposed };

using KernelFunction = void (*)(Parameters);
constexpr int kThreads = 384;

KernelFunction instance_for(Encoding encoding, Form form, int blocks_per_sm);
void multiply(const Gemm& gemm, const Plan& plan, const Call& call);
void multiply_transposed(const Gemm& gemm, const Plan& plan, const Call& call);
void run(const Problem& problem, const Call& call);

}  // namespace ridgeline::ops::moe::sm90
