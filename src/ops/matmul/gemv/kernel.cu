// Linear layers as an instance of the GEMV. A pair is two neighbouring rows, or a row of the gate and the same of `up`.

#include "kernel/gemm/gemv/kernel.cuh"
#include "kernel/reduce.cuh"
#include "ops/matmul/gemv/problem.h"
#include "runtime/cuda/launch.h"

namespace ridgeline::ops::matmul::gemv {
namespace {

using namespace gemm;  // NOLINT(google-build-using-namespace): the op is built from its parts

constexpr GemvTile tile_for(Format format) {
  return format == Format::fp8 ? Fp8Rows<__half>::kTile : GemvTile{.strips = 1, .stages = 4};
}

struct Parameters {
  GemvPlan plan;
  int first_units[kMaxLayers];  // of each layer
  bool stages_tokens;
  Problem problem;
};

template <class T, Format kFormat>
class Linear {
 public:
  static constexpr GemvTile kTile = tile_for(kFormat);
  using Element = T;
  using Weights = std::conditional_t<kFormat == Format::fp8, Fp8Rows<T>, WeightRows<kTile.strips>>;
  using Tokens = TokenRows<8 * packing_of(kFormat)>;
  struct Terms {
    Pending bias;
    DType dtype;
  };

  __device__ __forceinline__ explicit Linear(const Parameters& parameters)
      : parameters_(parameters), problem_(parameters.problem) {}

  __device__ __forceinline__ int tokens() const { return problem_.tokens; }
  __device__ __forceinline__ Steps steps() const {
    return {gpu::warp_index(), kGemvWarps, ceil_div(problem_.columns, kGemvStep * kTile.depth)};
  }

  __device__ __forceinline__ Weights weights(int unit) const {
    const auto start_of = [&](int pair, int half) {
      const auto [layer, row] = locate(unit, pair, half);
      return layer.weight[min(row, layer.rows - 1)];
    };
    if constexpr (kFormat == Format::fp8) {
      const int half = gpu::lane_index() % 2;
      const Rows& scales = problem_.scales[problem_.gate != Gate::none ? half : layer_of(unit)];
      return {problem_.columns, start_of, reinterpret_cast<const float*>(scales[locate(unit, 0, 0).row / 128])};
    } else {
      return {problem_.columns, start_of};
    }
  }

  __device__ __forceinline__ Tokens start(GemvPipeline<Linear>& pipeline, std::byte* room) const {
    const int pitch = staged_row_bytes(problem_.columns);
    const bool stages = parameters_.stages_tokens;
    const auto load_weights = [&] {
      if (stages && problem_.norm_weight != nullptr)
        stage_row(room + (tokens() * pitch), problem_.norm_weight, problem_.columns);
      pipeline.fill();
    };
    gpu::preload_parameters(parameters_);
    problem_.settled ? load_weights() : pipeline.prefetch();
    gpu::wait_for_previous_kernel();
    gpu::let_next_kernel_start();
    for (int token = 0; stages && token < tokens(); ++token)
      stage_row(room + (token * pitch), problem_.x[token], problem_.columns);
    if (!problem_.settled) load_weights();
    if (!stages) return Tokens::of(problem_.x.data, problem_.x.pitch, tokens(), problem_.columns);

    gpu::commit_copies();
    problem_.settled ? gpu::wait_for_copies<0>() : gpu::wait_for_copies<kTile.stages>();  // x came with the first stage
    if (problem_.norm_weight != nullptr) normalize(room, pitch);
    __syncthreads();
    return Tokens::of(room, pitch, tokens(), problem_.columns);
  }

  // The first warp adds the bias.
  __device__ __forceinline__ Terms terms(int unit, int pair, int half) const {
    const auto [layer, row] = locate(unit, pair, half);
    Terms terms{{}, layer.bias_dtype};
    terms.bias.load_if(threadIdx.x < gpu::kWarpThreads && layer.bias != nullptr && row < layer.rows, layer.bias,
                       layer.bias_dtype, row);
    return terms;
  }
  static __device__ __forceinline__ float apply(const Terms& terms, float acc) {
    return acc + terms.bias.as(terms.dtype);
  }

  __device__ __forceinline__ void load_residuals(Pending (&values)[2], const GemvItem& item) const {
    if (problem_.residual.data == nullptr) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto [layer, row] = locate(item.unit, item.pair, half);
      gpu::load_element_if(row < layer.rows, values[half].bits, element(problem_.residual, item, row));
    }
  }

  __device__ __forceinline__ void store(const GemvItem& item, float2 sums, const Pending (&residuals)[2]) const {
    const bool gates = problem_.gate != Gate::none;
    const auto [layer, row] = locate(item.unit, item.pair, 0);
    const float first = gates ? gated(problem_.gate, sums.x, sums.y) : sums.x + gpu::unpack<T>(residuals[0].bits, 0);
    const std::uint32_t word = gpu::pack_word<T>(first, sums.y + gpu::unpack<T>(residuals[1].bits, 0));
    gpu::store_element_if(row < layer.rows, element(layer.out, item, row), word);
    gpu::store_element_if(!gates && row + 1 < layer.rows, element(layer.out, item, row + 1), word >> 16U);
  }

 private:
  struct Place {
    const Layer& layer;
    int row;  // which may lie past its end
  };

  static __device__ __forceinline__ T* element(const Rows& rows, const GemvItem& item, int column) {
    return reinterpret_cast<T*>(rows[item.token]) + column;
  }

  __device__ __forceinline__ int layer_of(int unit) const {
    return (unit >= parameters_.first_units[1] ? 1 : 0) + (unit >= parameters_.first_units[2] ? 1 : 0);
  }

  __device__ __forceinline__ Place locate(int unit, int pair, int half) const {
    if (problem_.gate != Gate::none) return {problem_.layers[half], (unit * kTile.pairs()) + pair};
    const int index = layer_of(unit);
    return {problem_.layers[index], (2 * (((unit - parameters_.first_units[index]) * kTile.pairs()) + pair)) + half};
  }

  // Each thread keeps to the vectors that it copied itself. The weight lies after the tokens.
  __device__ __forceinline__ void normalize(std::byte* rows, int pitch) const {
    auto* const squares = reinterpret_cast<float*>(gpu::dynamic_shared_memory() + kTile.pipeline_bytes());
    const auto for_each_vector = [&](auto use) {
      for (auto at = static_cast<int>(16 * threadIdx.x); at < 2 * problem_.columns; at += 16 * kGemvThreads) use(at);
    };
    const auto read = [&](int row, int at) {
      return [words = __builtin_bit_cast(gpu::Vector, *reinterpret_cast<const uint4*>(rows + (row * pitch) + at))](
                 int i) { return gpu::unpack<T>(words[i / 2], i % 2); };
    };
    for (int token = 0; token < tokens(); ++token) {
      float sum = 0;
      for_each_vector([&](int at) {
        const auto x = read(token, at);
#pragma unroll
        for (int i = 0; i < 8; ++i) sum += x(i) * x(i);
      });
      sum = gpu::Sums<1>{sum}.over_lanes(gpu::kWarpThreads).values[0];
      if (gpu::lane_index() == 0) squares[(token * kGemvWarps) + (threadIdx.x / gpu::kWarpThreads)] = sum;
    }
    __syncthreads();
    for (int token = 0; token < tokens(); ++token) {
      float sum = 0;
#pragma unroll
      for (int warp = 0; warp < kGemvWarps; ++warp) sum += squares[(token * kGemvWarps) + warp];
      const float scale = inverse_sqrt((sum * quick_reciprocal(static_cast<float>(problem_.columns))) + problem_.eps);
      for_each_vector([&](int at) {
        const auto x = read(token, at);
        const auto weight = read(tokens(), at);
        const gpu::Vector normed =
            gpu::pack_vector<T>([&](int i) { return x(i) * scale * (weight(i) + problem_.weight_offset); });
        *reinterpret_cast<uint4*>(rows + (token * pitch) + at) = __builtin_bit_cast(uint4, normed);
        gpu::store_vector_if(blockIdx.x == 0, problem_.normed[token] + at, normed);
      });
    }
  }

  const Parameters& parameters_;
  const Problem& problem_;
};

#if __CUDA_ARCH__ >= 900
constexpr int kResidentBlocks = kGemvBlocksPerSm + 1;  // under PDL the next kernel's blocks start beside these
#else
constexpr int kResidentBlocks = kGemvBlocksPerSm;
#endif

template <class T, Format kFormat>
__global__ void __launch_bounds__(kGemvThreads, kResidentBlocks)
    matmul_gemv(const __grid_constant__ Parameters parameters) {
  Linear<T, kFormat> linear(parameters);
  run_gemv(linear, parameters.plan);
}

int staged_bytes(const Problem& problem) {
  return (problem.tokens + (problem.norm_weight == nullptr ? 0 : 1)) * staged_row_bytes(problem.columns);
}

Parameters parameters_for(const Problem& problem, const DeviceFacts& device) {
  Parameters parameters{.plan = {}, .first_units = {}, .stages_tokens = false, .problem = problem};
  const GemvTile tile = tile_for(problem.format);
  int units = 0;
  for (int i = 0; i < kMaxLayers; ++i) {
    parameters.first_units[i] = units;
    if (i < problem.layer_count) units += ceil_div(problem.layers[i].rows, 2 * tile.pairs());
  }
  if (problem.gate != Gate::none) units = ceil_div(problem.layers[0].rows, tile.pairs());
  parameters.plan = GemvPlan::of(tile, units, problem.tokens, kGemvBlocksPerSm * device.sm_count);
  const int room = std::min(device.shared_bytes_per_block, 113 * 1024);  // half of Hopper's SM
  parameters.stages_tokens = parameters.plan.rows_offset + staged_bytes(problem) <= room;
  return parameters;
}

}  // namespace

bool holds_tokens(const Problem& problem, const DeviceFacts& device) {
  return parameters_for(problem, device).stages_tokens;
}

void launch(const Problem& problem, const Call& call) {
  const Parameters parameters = parameters_for(problem, call.device);
  const auto instance = [&]<class T>(T /*type*/) {
    return problem.format == Format::fp8 ? matmul_gemv<T, Format::fp8> : matmul_gemv<T, Format::plain>;
  };
  gpu::launch(problem.dtype == DType::fp16 ? instance(__half{}) : instance(__nv_bfloat16{}),
              {.grid = static_cast<unsigned>(parameters.plan.blocks()),
               .block = kGemvThreads,
               .shared_bytes = parameters.plan.rows_offset + (parameters.stages_tokens ? staged_bytes(problem) : 0)},
              call.context, parameters);
}

}  // namespace ridgeline::ops::matmul::gemv
