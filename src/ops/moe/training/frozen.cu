// A row's base multiplies a sum in the forward pass. Transposed, it belongs to a value of k, so the passes that write
// the activations apply it. It is a power of two.
#include "kernel/vector_access.cuh"
#include "ops/moe/sm90/launch.h"
#include "ops/moe/training/frozen.h"
#include "ops/steps.cuh"
#include "ridgeline/matmul.h"
#include "runtime/cuda/device.h"
#include "runtime/cuda/scratch.h"

namespace ridgeline::ops::moe::training {
namespace {

// Eight pairs of rows.
struct Pairs {
  float values[8][2];

  static __device__ __forceinline__ Pairs load(const __nv_bfloat16* source) {
    const auto* const vectors = reinterpret_cast<const uint4*>(source);
    const auto words = __builtin_bit_cast(std::array<std::uint32_t, 8>, std::array{vectors[0], vectors[1]});
    Pairs pairs;
#pragma unroll
    for (int i = 0; i < 16; ++i) pairs.values[i / 2][i % 2] = gpu::unpack<__nv_bfloat16>(words[i / 2], i % 2);
    return pairs;
  }

  // As the transposed GEMM wants them.
  __device__ __forceinline__ void store(const Lines& to, int row, const Matrices& weights, int expert,
                                        int first) const {
    const float* const bases = weights.bases(expert) + weights.row_of(first, 0);
    const auto* const low = reinterpret_cast<const float4*>(bases);
    const auto* const high = reinterpret_cast<const float4*>(bases + (weights.stacked ? weights.pairs() : 8));
    const auto all = __builtin_bit_cast(std::array<float, 16>, std::array{low[0], low[1], high[0], high[1]});
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto scaled = [&](int i) {
        return values[i][half] * (weights.stacked ? all[(8 * half) + i] : all[(2 * i) + half]);
      };
      *reinterpret_cast<uint4*>(to.vector(row, (first / 4) + half)) =
          __builtin_bit_cast(uint4, gpu::pack_vector<__nv_bfloat16>(scaled));
    }
  }
};

// An item is a slot.
struct BySlot {
  Problem problem;
  Sorting sorting;
  Lines to;

  RIDGELINE_HOST_DEVICE std::int64_t items() const { return problem.slots(); }

  // Stores make(first) for each eight of the slot's pairs, and zeros up to the end of its last line.
  template <class Make>
  __device__ __forceinline__ void write(const Matrices& weights, int expert, int row, int lane, Make make) const {
#pragma unroll 2
    for (int first = 8 * lane; first < weights.pairs(); first += 8 * WarpLanes::kCount)
      make(first).store(to, row, weights, expert, first);
    if (const int index = (weights.pairs() / 4) + lane; index < to.row_vectors())
      *reinterpret_cast<uint4*>(to.vector(row, index)) = {};
  }
};

struct GatherGradients : BySlot {
  Grid dout;

  __device__ void operator()(std::int64_t slot, WarpLanes lanes) const {
    const int token = static_cast<int>(slot) / problem.top_k;
    const int choice = static_cast<int>(slot) % problem.top_k;
    const int row = sorting.row_of(problem, token, choice);
    if (row < 0) return;
    write(problem.w2, problem.expert_of(token, choice), row, lanes.index,
          [&](int first) { return Pairs::load(&dout.element<__nv_bfloat16>(token, 0) + (2 * first)); });
  }
};

struct DifferentiateGate : BySlot {
  const __nv_bfloat16* both;
  const __nv_bfloat16* dhidden;  // without the routing weight
  const float* of_biases;        // [tokens, experts]: dout times b2, if there is one
  float* dweights;

  __device__ void operator()(std::int64_t slot, WarpLanes lanes) const {
    const int token = static_cast<int>(slot) / problem.top_k;
    const int choice = static_cast<int>(slot) % problem.top_k;
    const int row = sorting.row_of(problem, token, choice);
    float product = 0;
    if (row >= 0) {
      const int expert = problem.expert_of(token, choice);
      const float weight = problem.weights.at(token, choice);
      const std::int64_t start = std::int64_t{row} * problem.hidden();
      if (of_biases != nullptr && lanes.index == 0)
        product = of_biases[(std::int64_t{token} * problem.w2.experts) + expert];
      write(problem.w1, expert, row, lanes.index, [&](int first) {
        const auto words = __builtin_bit_cast(gpu::Vector, *reinterpret_cast<const uint4*>(dhidden + start + first));
        Pairs pairs = Pairs::load(both + (2 * (start + first)));
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const float slope = gpu::unpack<__nv_bfloat16>(words[i / 2], i % 2);
          auto& [gate, linear] = pairs.values[i];
          product += slope * apply_gate(problem.swiglu, gate, linear);
          differentiate_gate(problem.swiglu, gate, linear, weight * slope);
        }
        return pairs;
      });
    }
    product = WarpLanes::sum(product);
    if (lanes.index == 0) dweights[slot] = product;
  }
};

Matrices transposed(const Matrices& weights) {
  return {.data = weights.data,
          .encoding = weights.encoding,
          .experts = weights.experts,
          .rows = weights.columns,
          .columns = weights.rows,
          .expert_bytes = weights.expert_bytes};
}

void multiply_biases(Context context, float* out, const TensorView& dout, const Matrices& w2) {
  context.trace = nullptr;
  const Grid& bias = w2.bias;
  ridgeline::matmul(context, {out, DType::fp32, {dout.shape()[0], w2.experts}}, dout,
                    {bias.data, bias.dtype, {w2.rows, w2.experts}, {bias.column_stride, bias.row_stride}});
}

}  // namespace

bool try_frozen_backward(const Context& context, const Problem& problem, const TensorView& dout, float* dweights) {
  const Call call{context, gpu::supported_facts_of(context)};
  const Matrices& w1 = problem.w1;
  const Matrices& w2 = problem.w2;
  const bool is_hopper =
      call.device.runs(Backend::sm90) && (context.backend == Backend::automatic || context.backend == Backend::sm90);
  const bool are_packed = w1.encoding == Encoding::mxfp4_to_bf16 && w2.encoding == w1.encoding && !problem.fp8;
  const bool has_bias = w2.bias.data != nullptr;
  if (!is_hopper || !are_packed || problem.tokens == 0 || w1.experts == 0 || (has_bias && w2.bias.dtype != DType::bf16))
    return false;
  if (dout.dtype() != DType::bf16 || dout.shape() != Dims{problem.tokens, problem.width()} ||
      !Grid::of(dout).is_aligned())
    return false;

  const gpu::DeviceGuard guard(context.device);
  if (context.trace != nullptr) *context.trace += "sm90_frozen_backward";
  const Plan plan = plan_for(problem, sm90::kMaxTileRows);
  Activations tokens{Lines::of(plan.rows, problem.width(), /*fp8=*/false)};  // then dout's rows, and then dx's
  Activations dboth{Lines::of(plan.rows, w1.rows, /*fp8=*/false)};
  __nv_bfloat16* both = nullptr;
  __nv_bfloat16* dhidden = nullptr;
  float* of_biases = nullptr;
  Sorting sorting{};
  const gpu::Scratch scratch(context, {{tokens.lines.data, tokens.lines.bytes()},
                                       {dboth.lines.data, dboth.lines.bytes()},
                                       {both, std::int64_t{plan.rows} * w1.rows},
                                       {dhidden, std::int64_t{plan.rows} * problem.hidden()},
                                       {of_biases, has_bias ? std::int64_t{problem.tokens} * w2.experts : 0},
                                       {tokens.row_scales, plan.rows},
                                       {sorting.ranks, problem.slots()},
                                       {sorting.starts, w1.experts},
                                       {sorting.totals, 1},
                                       {sorting.bands, plan.tiles}});
  const auto gemm = [&](int index, const Matrices& weights, const Lines& in, void* out) {
    return Gemm{
        .weights = weights, .sorting = sorting, .in = {in}, .outputs = static_cast<std::byte*>(out), .index = index};
  };

  if (has_bias) multiply_biases(context, of_biases, dout, w2);
  sort_slots(problem, sorting, plan.tile_rows, context);
  gather_tokens(problem, sorting, tokens, context);
  sm90::multiply(gemm(0, w1, tokens.lines, both), plan, call);
  launch_step(GatherGradients{{problem, sorting, tokens.lines}, Grid::of(dout)}, context);
  sm90::multiply_transposed(gemm(1, transposed(w2), tokens.lines, dhidden), plan, call);
  launch_step(DifferentiateGate{{problem, sorting, dboth.lines}, both, dhidden, of_biases, dweights}, context);
  sm90::multiply_transposed(gemm(2, transposed(w1), dboth.lines, tokens.lines.data), plan, call);
  Problem unweighted = problem;
  unweighted.weights = {};
  combine(unweighted, sorting, tokens.lines.data, context);
  return true;
}

}  // namespace ridgeline::ops::moe::training
