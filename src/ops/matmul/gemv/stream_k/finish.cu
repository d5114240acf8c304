#include "kernel/block_sum.cuh"
#include "kernel/early_work.cuh"
#include "ops/matmul/gemv/stream_k/block.cuh"
#include "runtime/cuda/launch.h"
#include "runtime/cuda/scratch.h"

namespace ridgeline::ops::matmul::gemv {
namespace {

using gemm::Pending;

constexpr int kRun = 4;  // of results that a thread finishes
constexpr int kSumThreads = 128;
constexpr int kFinishThreads = 256;
constexpr int kMaxFinishThreads = 1024;

static_assert(kMaxNormedRows == kRun * kMaxFinishThreads);

// A run of one layer's results for one token. Its first loads are apart from their use, since latency is the whole
// cost.
class Run {
 public:
  __device__ __forceinline__ Run(const StreamParameters& parameters, int index, int row, int token, bool wanted) {
    const Layer& layer = parameters.problem.layers[index];
    const int tile = parameters.plan.first_tiles[index] + (row / kTileRows);
    const int slot = parameters.plan.first_slot(tile);
    next_ = parameters.part(slot, token) + (row % kTileRows);
    stride_ = parameters.problem.tokens * kTileRows;
    left_ = wanted && row < layer.rows ? parameters.plan.last_slot(tile) + 1 - slot : 0;
#pragma unroll
    for (int i = 0; i < kRun && layer.bias != nullptr; ++i) {
      Pending bias;
      bias.load_if(wanted && row + i < layer.rows, layer.bias, layer.bias_dtype, row + i);
      total_.values[i] = bias.as(layer.bias_dtype);
    }
  }

  template <int kCount>
  __device__ __forceinline__ std::array<gpu::Vector, kCount> load() {
    std::array<gpu::Vector, kCount> parts{};
#pragma unroll
    for (int i = 0; i < kCount; ++i, next_ += stride_) gpu::load_vector_if(left_-- > 0, parts[i], next_);
    return parts;
  }

  template <std::size_t kCount>
  __device__ __forceinline__ gpu::Sums<kRun> total(std::array<gpu::Vector, kCount> parts) {
    while (true) {
#pragma unroll
      for (const gpu::Vector& part : parts) total_ = total_.merged_with(__builtin_bit_cast(gpu::Sums<kRun>, part));
      if (left_ <= 0) return total_;
      parts = load<kCount>();
    }
  }

 private:
  const float* next_;
  int stride_;
  int left_;
  gpu::Sums<kRun> total_ = {};
};

// Where nothing follows the layers, a kernel can be small enough to wait beside the one that multiplies.
template <class T>
__global__ void __launch_bounds__(kSumThreads)
    matmul_stream_k_sum(const __grid_constant__ StreamParameters parameters) {
  const auto token = static_cast<int>(blockIdx.y);
  const int place = kRun * static_cast<int>((blockIdx.x * kSumThreads) + threadIdx.x);
  const int index = parameters.plan.layer_of(place / kTileRows);
  const int row = place - (parameters.plan.first_tiles[index] * kTileRows);
  const Layer& layer = parameters.problem.layers[index];
  Run run(parameters, index, row, token, true);
  T* out = reinterpret_cast<T*>(layer.out[token]) + row;
  int left = layer.rows - row;
  gpu::compute_now(out, left);
  gpu::let_next_kernel_start();
  gpu::wait_for_previous_kernel();

  const auto [sums] = run.total(run.load<5>());
  const uint2 words{gpu::pack_word<T>(sums[0], sums[1]), gpu::pack_word<T>(sums[2], sums[3])};
  if (left >= kRun && reinterpret_cast<std::uintptr_t>(out) % sizeof(words) == 0) [[likely]] {
    *reinterpret_cast<uint2*>(out) = words;
    return;
  }
#pragma unroll
  for (int i = 0; i < kRun; ++i) gpu::store_element_if(i < left, out + i, gpu::pack_word<T>(sums[i], 0));
}

// With a norm, a block has all of its token's results.
template <class T>
__global__ void __launch_bounds__(kMaxFinishThreads)
    matmul_stream_k_finish(const __grid_constant__ StreamParameters parameters) {
  const Problem& problem = parameters.problem;
  const auto token = static_cast<int>(blockIdx.y);
  const int place = kRun * static_cast<int>((blockIdx.x * blockDim.x) + threadIdx.x);
  const int index = problem.gate == Gate::none ? parameters.plan.layer_of(place / kTileRows) : 0;
  const int row = place - (parameters.plan.first_tiles[index] * kTileRows);
  const Layer& layer = problem.layers[index];
  const auto load = [&](std::uint32_t (&words)[kRun], const void* values) {
#pragma unroll
    for (int i = 0; i < kRun; ++i)
      gpu::load_element_if(values != nullptr && row + i < layer.rows, words[i],
                           static_cast<const T*>(values) + row + i);
  };
  const auto store = [&](const Rows& rows, const gpu::Sums<kRun>& results) {
#pragma unroll
    for (int i = 0; i < kRun; ++i)
      gpu::store_element_if(row + i < layer.rows, reinterpret_cast<T*>(rows[token]) + row + i,
                            gpu::pack_word<T>(results.values[i], 0));
  };
  Run own(parameters, index, row, token, true);
  Run up(parameters, 1, row, token, problem.gate != Gate::none);
  std::uint32_t weights[kRun] = {};
  std::uint32_t residuals[kRun] = {};
  gpu::let_next_kernel_start();  // which waits for this one, and meanwhile only fetches weights
  load(weights, problem.norm_weight);
  gpu::wait_for_previous_kernel();

  load(residuals, problem.residual[token]);
  const auto own_parts = own.load<5>();
  const auto up_parts = up.load<2>();
  gpu::Sums<kRun> results = own.total(own_parts);
  const gpu::Sums<kRun> ups = up.total(up_parts);
  float squares = 0;
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    float& result = results.values[i];
    result = problem.gate == Gate::none ? result + gpu::unpack<T>(residuals[i], 0)
                                        : gated(problem.gate, result, ups.values[i]);
    result = gpu::unpack<T>(gpu::pack_word<T>(result, 0), 0);
    squares += row + i < layer.rows ? result * result : 0;
  }
  store(layer.out, results);
  if (problem.norm_weight == nullptr) return;

  squares = gpu::sum_over_block(squares);
  const float scale = inverse_sqrt((squares * quick_reciprocal(static_cast<float>(layer.rows))) + problem.eps);
#pragma unroll
  for (int i = 0; i < kRun; ++i)
    results.values[i] = results.values[i] * scale * (gpu::unpack<T>(weights[i], 0) + problem.weight_offset);
  store(problem.normed, results);
}

}  // namespace

void run_stream(const Problem& problem, const Call& call, void (*multiply)(const StreamParameters&, const Call&)) {
  StreamParameters parameters{StreamPlan::of(problem, call.device.sm_count), nullptr, problem};
  const StreamPlan& plan = parameters.plan;
  const gpu::Scratch scratch(call.context,
                             {{parameters.parts, std::int64_t{plan.slots()} * problem.tokens * kTileRows}});
  multiply(parameters, call);

  const int runs = plan.first_tiles[problem.gate == Gate::none ? kMaxLayers : 1] * kTileRows / kRun;
  if (problem.gate == Gate::none && problem.residual.data == nullptr && problem.norm_weight == nullptr) {
    gpu::launch(problem.dtype == DType::fp16 ? matmul_stream_k_sum<__half> : matmul_stream_k_sum<__nv_bfloat16>,
                {dim3(ceil_div(runs, kSumThreads), problem.tokens), dim3(kSumThreads)}, call.context, parameters);
    return;
  }
  const int threads = problem.norm_weight == nullptr ? kFinishThreads : round_up(runs, gpu::kWarpThreads);
  gpu::launch(problem.dtype == DType::fp16 ? matmul_stream_k_finish<__half> : matmul_stream_k_finish<__nv_bfloat16>,
              {dim3(ceil_div(runs, threads), problem.tokens), dim3(threads)}, call.context, parameters);
}

}  // namespace ridgeline::ops::matmul::gemv
