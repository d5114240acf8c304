// A block has one token. The first GEMV's units run through the token's experts in turn. In the second, each expert has
// warps of its own, so that adding the warps' results also combines the experts.

#include "kernel/gemm/gemv/kernel.cuh"
#include "ops/moe/few/launch.h"
#include "ops/moe/few/packed_rows.cuh"
#include "ops/moe/top_k.h"
#include "ops/steps.cuh"
#include "runtime/cuda/scratch.h"
#include "runtime/divisor.h"

namespace ridgeline::ops::moe::few {
namespace {

using namespace gemm;  // NOLINT(google-build-using-namespace): the op is built from its parts

constexpr int kMostTokens = 64;
constexpr int kPackedStripBytes = kStripCodeBytes + kStripScaleBytes;

// The second GEMV has few units, so it takes longer steps, and holds over half of its weights before it starts.
RIDGELINE_HOST_DEVICE constexpr GemvTile tile_of(Encoding encoding, bool second) {
  if (encoding == Encoding::bf16) return {.strips = 1, .stages = 4};
  if (encoding == Encoding::e4m3) return {1, 4, Fp8Rows<__nv_bfloat16>::kTile.strip_bytes, 2};
  return second ? GemvTile{1, 7, kPackedStripBytes, 2} : GemvTile{2, 5, kPackedStripBytes};
}

struct Parameters {
  GemvPlan plan;
  Divisor expert_units;
  __nv_bfloat16* hidden;  // [slots, hidden]
  Problem problem;
};

// As the other kernels round tokens beside e4m3 weights. The whole block calls this, on a row that stage_row padded.
__device__ __forceinline__ void round_to_e4m3(std::byte* row, int columns) {
  const int padded = round_up(columns, kScaleBlock);
  for (auto column = static_cast<int>(4 * threadIdx.x); column < padded; column += 4 * kGemvThreads) {
    auto* const pairs = reinterpret_cast<__nv_bfloat162*>(row + (2 * column));
    const float2 low = __bfloat1622float2(pairs[0]);
    const float2 high = __bfloat1622float2(pairs[1]);
    const float peak = fmaxf(fmaxf(fabsf(low.x), fabsf(low.y)), fmaxf(fabsf(high.x), fabsf(high.y)));
    const float scale = fp8_scale_for(gpu::max_over_warp(peak));
    const float factor = quick_reciprocal(scale);
    const auto four =
        static_cast<float4>(__nv_fp8x4_e4m3(float4{low.x * factor, low.y * factor, high.x * factor, high.y * factor}));
    pairs[0] = __floats2bfloat162_rn(four.x * scale, four.y * scale);
    pairs[1] = __floats2bfloat162_rn(four.z * scale, four.w * scale);
  }
  __syncthreads();
}

template <Encoding kEncoding, bool kSecond>
class Experts {
  static constexpr bool kPacked = kEncoding == Encoding::mxfp4_to_bf16;
  static constexpr bool kFp8 = kEncoding == Encoding::e4m3;
  using Token = std::conditional_t<kPacked, PlainToken, TokenRows<kFp8 ? 16 : 8>>;

 public:
  static constexpr GemvTile kTile = tile_of(kEncoding, kSecond);
  using Element = __nv_bfloat16;
  using Weights = std::conditional_t<kPacked, PackedRows<kTile.strips, kTile.depth>,
                                     std::conditional_t<kFp8, Fp8Rows<Element>, WeightRows<kTile.strips>>>;
  struct Terms {
    std::uint32_t scale;
    Pending bias;
  };

  __device__ __forceinline__ explicit Experts(const Parameters& parameters)
      : parameters_(parameters), problem_(parameters.problem), matrices_(kSecond ? problem_.w2 : problem_.w1) {}

  static __device__ __forceinline__ int tokens() { return 1; }

  __device__ __forceinline__ Steps steps() const {
    return {part(), parts(), is_idle() ? 0 : ceil_div(matrices_.columns, kTile.depth * kGemvStep)};
  }

  __device__ __forceinline__ Weights weights(int unit) const {
    const Place place = locate(unit);
    if constexpr (kPacked) {
      return Weights(matrices_, place.expert, place.first_pair);
    } else {
      const auto start_of = [&](int pair, int half) {
        const std::int64_t row =
            (std::int64_t{place.expert} * matrices_.rows) + matrices_.row_of(place.first_pair + pair, half);
        return matrices_.data + ((kFp8 ? 1 : 2) * row * matrices_.columns);
      };
      if constexpr (kFp8) {
        const int row = matrices_.row_of(place.first_pair, gpu::lane_index() % 2);
        return Weights(matrices_.columns, start_of, matrices_.blocks.of_row(place.expert, row));
      } else {
        return Weights(matrices_.columns, start_of);
      }
    }
  }

  // The second starts only once the first has waited, so the routing and the weights are settled by then.
  __device__ __forceinline__ Token start(GemvPipeline<Experts>& pipeline, std::byte* room) {
    const int pitch = staged_row_bytes(matrices_.columns);
    gpu::preload_parameters(parameters_);
    if constexpr (kSecond) {
      route();
      pipeline.fill();
    }
    gpu::wait_for_previous_kernel();
    gpu::let_next_kernel_start();
    if constexpr (kSecond) {
      for (int choice = 0; choice < problem_.top_k; ++choice)
        stage_row(room + (choice * pitch), hidden_of(choice), matrices_.columns);
      gpu::commit_copies();
      gpu::wait_for_copies<0>();
    } else {
      stage_row(room, &problem_.x.element<Element>(token(), 0), matrices_.columns);
      gpu::commit_copies();
      route();
      pipeline.fill();
      gpu::wait_for_copies<kTile.stages>();
    }
    __syncthreads();
    if constexpr (kFp8 && !kSecond) round_to_e4m3(room, matrices_.columns);
    return Token::of(room + (kSecond ? own_choice() * pitch : 0), 0, 1, matrices_.columns);
  }

  __device__ __forceinline__ Terms terms(int unit, int pair, int half) const {
    const Place place = locate(unit);
    const int row = matrices_.row_of(place.first_pair + pair, half);
    Terms terms{__float_as_uint(1), {}};
    if constexpr (kPacked) gpu::load_element_if(true, terms.scale, &matrices_.scales.element<float>(place.expert, row));
    const Grid& bias = matrices_.bias;
    terms.bias.load_if(part() == 0 && bias.data != nullptr, bias.data, bias.dtype, bias.offset(place.expert, row));
    return terms;
  }

  __device__ __forceinline__ float apply(const Terms& terms, float acc) const {
    const float value = fmaf(acc, __uint_as_float(terms.scale), terms.bias.as(matrices_.bias.dtype));
    if constexpr (!kSecond) return value;
    return is_idle() ? 0 : value * weight_;
  }

  __device__ __forceinline__ void load_residuals(Pending (&values)[2], const GemvItem& item) const {
    const Grid& residual = problem_.residual;
#pragma unroll
    for (int half = 0; half < (kSecond ? 2 : 0); ++half)
      values[half].load_if(residual.data != nullptr, residual.data, residual.dtype,
                           residual.offset(token(), column_of(item) + half));
  }

  __device__ __forceinline__ void store(const GemvItem& item, float2 sums, const Pending (&residuals)[2]) const {
    if constexpr (kSecond) {
      problem_.out.store(token(), column_of(item), sums.x + residuals[0].as(problem_.residual.dtype));
      problem_.out.store(token(), column_of(item) + 1, sums.y + residuals[1].as(problem_.residual.dtype));
    } else {
      const auto [choice, unit] = parameters_.expert_units.divide(item.unit);
      hidden_of(choice)[(unit * kTile.pairs()) + item.pair] = apply_gate(problem_.swiglu, sums.x, sums.y);
    }
  }

  // Memory would idle from the first GEMV's last load until the second may go on. So each of its threads then asks L2
  // for a line that the second's pipelines have had no room for.
  __device__ __forceinline__ void prefetch_second() const {
    constexpr int kHeld = tile_of(Encoding::bf16, true).stages;
    constexpr int kLines = 4;
    const Matrices& second = problem_.w2;
    const int row = static_cast<int>((blockIdx.x * kGemvThreads) + threadIdx.x) / kLines;
    const int choice = row / second.rows;
    const int expert = __shfl_sync(gpu::kWholeWarp, expert_, choice);
    const int column = kGemvStep * ((kHeld * (kGemvWarps / problem_.top_k)) + static_cast<int>(threadIdx.x % kLines));
    gpu::prefetch_to_l2_if(
        second.encoding == Encoding::bf16 && choice < problem_.top_k && expert >= 0 && column < second.columns,
        second.data + (2 * ((((std::int64_t{expert} * second.rows) + (row % second.rows)) * second.columns) + column)));
  }

 private:
  struct Place {
    int expert;  // any, for a slot without one
    int first_pair;
  };

  static __device__ __forceinline__ int token() { return static_cast<int>(blockIdx.y); }
  static __device__ __forceinline__ int column_of(const GemvItem& item) {
    return 2 * ((item.unit * kTile.pairs()) + item.pair);
  }
  __device__ __forceinline__ int own_choice() const { return warp_ % problem_.top_k; }
  __device__ __forceinline__ int part() const { return kSecond ? warp_ / problem_.top_k : warp_; }
  __device__ __forceinline__ int parts() const { return kSecond ? kGemvWarps / problem_.top_k : kGemvWarps; }
  __device__ __forceinline__ bool is_idle() const { return kSecond && (expert_ < 0 || part() >= parts()); }

  __device__ __forceinline__ Element* hidden_of(int choice) const {
    return parameters_.hidden + (((token() * problem_.top_k) + choice) * problem_.hidden());
  }

  // The whole warp calls this.
  __device__ __forceinline__ Place locate(int unit) const {
    if constexpr (kSecond) return {max(expert_, 0), unit * kTile.pairs()};
    const auto [choice, own] = parameters_.expert_units.divide(unit);
    return {max(__shfl_sync(gpu::kWholeWarp, expert_, choice), 0), own * kTile.pairs()};
  }

  // Leaves each lane with a choice of its own, or in the second GEMV each warp.
  __device__ __forceinline__ void route() {
    const int choice = kSecond ? own_choice() : min(gpu::lane_index(), problem_.top_k - 1);
    if (problem_.logits.data == nullptr) {
      expert_ = problem_.expert_of(token(), choice);
      weight_ = kSecond ? problem_.weights.at(token(), choice) : 0;
      return;
    }
    const auto* const logits = &problem_.logits.element<Element>(token(), 0);
    Bf16Ranking ranking(problem_.known_experts, WarpLanes{gpu::lane_index()},
                        [&](int i) { return static_cast<float>(logits[i]); });
#pragma unroll 1
    for (int place = 0; place < problem_.top_k; ++place) {
      const auto [expert, power] = ranking.next();
      expert_ = place == choice ? expert : expert_;
      weight_ = place == choice ? power : weight_;
    }
    expert_ = problem_.own_expert(expert_);
    weight_ *= quick_reciprocal(ranking.total());
  }

  const Parameters& parameters_;
  const Problem& problem_;
  const Matrices& matrices_;
  int warp_ = gpu::warp_index();
  int expert_ = 0;
  float weight_ = 0;
};

template <Encoding kEncoding, bool kSecond>
__global__ void __launch_bounds__(kGemvThreads,
                                  kEncoding == Encoding::e4m3 || (kSecond && kEncoding == Encoding::bf16) ? 3 : 4)
    moe_gemv(const __grid_constant__ Parameters parameters) {
  Experts<kEncoding, kSecond> experts(parameters);
  run_gemv(experts, parameters.plan);
  if constexpr (kEncoding == Encoding::bf16 && !kSecond) experts.prefetch_second();
}

struct Launch {
  Encoding encoding;
  int expert_units;
  GemvPlan plan;
  int shared_bytes;
};

Launch launch_for(const Problem& problem, bool second, const DeviceFacts& device) {
  const Matrices& weights = second ? problem.w2 : problem.w1;
  const GemvTile tile = tile_of(weights.encoding, second);
  const int units = weights.pairs() / tile.pairs();
  const GemvPlan plan = GemvPlan::of(tile, second ? units : units * problem.top_k, 1,
                                     kGemvBlocksPerSm * device.sm_count / problem.tokens);
  return {weights.encoding, units, plan,
          plan.rows_offset + ((second ? problem.top_k : 1) * staged_row_bytes(weights.columns))};
}

template <bool kSecond>
void multiply(const Problem& problem, __nv_bfloat16* hidden, const Call& call) {
  const auto [encoding, units, plan, shared_bytes] = launch_for(problem, kSecond, call.device);
  using enum Encoding;
  gpu::launch(encoding == bf16   ? moe_gemv<bf16, kSecond>
              : encoding == e4m3 ? moe_gemv<e4m3, kSecond>
                                 : moe_gemv<mxfp4_to_bf16, kSecond>,
              {dim3(plan.blocks(), problem.tokens), kGemvThreads, shared_bytes}, call.context,
              {plan, Divisor(units), hidden, problem});
}

}  // namespace

Objection why_not(const Problem& problem, const DeviceFacts& device) {
  const auto takes = [&](const Matrices& weights) {
    if (problem.fp8)
      return weights.blocks.data != nullptr && (weights.blocks.strides[2] == 1 || weights.columns <= kScaleBlock);
    return weights.encoding == Encoding::bf16 || weights.encoding == Encoding::mxfp4_to_bf16;
  };
  if (!takes(problem.w1) || !takes(problem.w2) || problem.x.dtype != DType::bf16 || !problem.x.is_aligned())
    return cannot("it takes aligned bf16 tokens, and weights in bf16, MXFP4 or block-scaled e4m3");
  if (problem.tokens > kMostTokens || problem.top_k > kGemvWarps || problem.w1.experts == 0)
    return cannot("it takes up to 64 tokens of up to 8 choices, and at least one expert");

  for (const bool second : {false, true}) {
    if (launch_for(problem, second, device).shared_bytes > device.shared_bytes_per_block)
      return cannot("a token's values do not fit in shared memory");
  }
  const bool shares_little = problem.tokens == 1 || (problem.tokens <= 4 && 4 * problem.slots() <= problem.w1.experts);
  return shares_little ? Objection{} : slower("it reads an expert again for each of its tokens");
}

void run(const Problem& problem, const Call& call) {
  __nv_bfloat16* hidden = nullptr;
  const gpu::Scratch scratch(call.context, {{hidden, std::int64_t{problem.slots()} * problem.hidden()}});
  multiply<false>(problem, hidden, call);
  multiply<true>(problem, hidden, call);
}

}  // namespace ridgeline::ops::moe::few
