// A GEMV's block reads all of x for every few rows, which for many tokens is more than L2 can deliver. Here a tile has
// many rows, and k is split instead. A second kernel adds the parts up, and does whatever follows the layer.
#include "ops/matmul/gemv/stream_k.h"

#include "kernel/arch/sm80/mma.cuh"
#include "kernel/gemm/gemv/operands.cuh"
#include "kernel/launch_order.cuh"
#include "kernel/reduce.cuh"
#include "kernel/tile/shared_tile.cuh"
#include "runtime/cuda/launch.h"
#include "runtime/cuda/scratch.h"
#include "runtime/knob.h"

namespace ridgeline::ops::matmul::gemv {
namespace {

using gemm::Pending;

constexpr std::array<StreamTile, 5> kTiles{{{8, 64, 5}, {4, 128, 4}, {8, 128, 3}, {8, 64, 4}, {8, 64, 8}}};
constexpr int kRun = 4;  // of results that a thread finishes
constexpr int kFinishThreads = 256;
constexpr int kMaxFinishThreads = 1024;

struct Parameters {
  StreamPlan plan;
  float* parts;  // [slots, tokens, a tile's rows]
  int tile_rows;
  int early;
  Problem problem;

  __device__ __forceinline__ float* part(int slot, int token) const { return parts + (((std::int64_t{slot} * problem.tokens) + token) * tile_rows); }
};

// Runs through a block's steps.
struct Cursor {
  int tile;
  int step;

  __device__ __forceinline__ Cursor(const StreamPlan& plan, int index) : tile(index / plan.steps), step(index % plan.steps) {}

  // Returns whether that ended a tile.
  __device__ __forceinline__ bool advance(const StreamPlan& plan) {
    if (++step < plan.steps) return false;
    step = 0;
    ++tile;
    return true;
  }
};

template <class T, int kTokens, std::size_t kIndex, int kThreads = gpu::kWarpThreads * kTiles[kIndex].warps>
__global__ void __launch_bounds__(kThreads, 2) matmul_stream_k(const __grid_constant__ Parameters parameters) {
  constexpr StreamTile kTile = kTiles[kIndex];
  constexpr int kStepBytes = 2 * kTile.columns;
  using WeightTile = gpu::SharedTile<kTile.rows(), kStepBytes>;
  using TokenTile = gpu::SharedTile<kTokens, kStepBytes>;
  const StreamPlan& plan = parameters.plan;
  const Problem& problem = parameters.problem;
  const int begin = static_cast<int>(blockIdx.x) * plan.block_steps;
  const int count = min(plan.block_steps, plan.all_steps() - begin);
  const int first_token = static_cast<int>(blockIdx.y) * kTokens;
  const auto weights_in = [](int stage) { return WeightTile{gpu::shared_address(gpu::dynamic_shared_memory()) + (stage * (WeightTile::kBytes + TokenTile::kBytes))}; };
  const auto tokens_in = [&](int stage) { return TokenTile{weights_in(stage).start + WeightTile::kBytes}; };

  Cursor for_weights(plan, begin);
  Cursor for_tokens = for_weights;
  Cursor for_sums = for_weights;
  const auto copy_weights = [&](int stage) {
    const int index = plan.layer_of(for_weights.tile);
    const Layer& layer = problem.layers[index];
    const int row = (for_weights.tile - plan.first_tiles[index]) * kTile.rows();
    const int at = for_weights.step * kStepBytes;
    weights_in(stage).template copy_from<kThreads>(layer.weight[row] + at, layer.weight.pitch, layer.rows - row, (2 * problem.columns) - at);
    for_weights.advance(plan);
  };
  const auto copy_tokens = [&](int stage) {
    const int at = for_tokens.step * kStepBytes;
    tokens_in(stage).template copy_from<kThreads>(problem.x[first_token] + at, problem.x.pitch, problem.tokens - first_token, (2 * problem.columns) - at);
    for_tokens.advance(plan);
  };

  gpu::preload_parameters(parameters);
  if (!problem.settled) gpu::wait_for_previous_kernel();
#pragma unroll 1
  for (int stage = 0; stage < min(kTile.stages - 1, count); ++stage) copy_weights(stage);
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();
#pragma unroll 1
  for (int stage = 0; stage < kTile.stages - 1; ++stage) {
    if (stage < count) copy_tokens(stage);
    gpu::commit_copies();
  }

  const int warp = gpu::warp_index();
  const int lane = gpu::lane_index();
  float acc[kTokens / 8][4] = {};
  int stage = 0;
#pragma unroll 1
  for (int left = count; left > 0; --left) {
    gpu::wait_for_copies<kTile.stages - 2>();
    __syncthreads();
    if (left >= kTile.stages) {
      const int free_stage = stage == 0 ? kTile.stages - 1 : stage - 1;
      copy_weights(free_stage);
      copy_tokens(free_stage);
    }
    gpu::commit_copies();
#pragma unroll
    for (int slice = 0; slice < kTile.columns / 16; ++slice) {
      const auto [a] = weights_in(stage).left(warp, slice);
#pragma unroll
      for (int i = 0; i < kTokens / 16; ++i) {
        const auto [b] = tokens_in(stage).right(i, slice);
        gpu::mma_16x8x16<T>(acc[2 * i], a, {b[0], b[1]});
        gpu::mma_16x8x16<T>(acc[(2 * i) + 1], a, {b[2], b[3]});
      }
    }
    stage = stage + 1 == kTile.stages ? 0 : stage + 1;

    const int slot = static_cast<int>(blockIdx.x) + for_sums.tile;
    if (!for_sums.advance(plan) && left > 1) continue;
    const int token = first_token + (2 * (lane % 4));
    float* const corner = parameters.part(slot, token) + (16 * warp) + (lane / 4);
#pragma unroll
    for (int i = 0; i < kTokens / 2; ++i) {
      const int further = (i / 4 * 8) + (i % 2);
      gpu::store_element_if(token + further < problem.tokens, corner + (further * kTile.rows()) + (i / 2 % 2 * 8), __float_as_uint(acc[i / 4][i % 4]));
      acc[i / 4][i % 4] = 0;
    }
  }
}

// A run of one layer's results for one token.
class Run {
 public:
  __device__ __forceinline__ Run(const Parameters& parameters, int index, int row) : parameters_(parameters), layer_(parameters.problem.layers[index]), row_(row) {
    const int tile = parameters.plan.first_tiles[index] + (row / parameters.tile_rows);
    first_slot_ = parameters.plan.first_slot(tile);
    last_slot_ = row < layer_.rows ? parameters.plan.last_slot(tile) : -1;
  }

  __device__ __forceinline__ gpu::Sums<kRun> sums(int token) const {
    constexpr int kBatch = 6;  // that are loaded together, since latency is the whole cost
    Pending biases[kRun];
#pragma unroll
    for (int i = 0; i < kRun; ++i) biases[i].load_if(layer_.bias != nullptr && row_ + i < layer_.rows, layer_.bias, layer_.bias_dtype, row_ + i);
    gpu::Sums<kRun> total{};
#pragma unroll 1
    for (int slot = first_slot_; slot <= last_slot_; slot += kBatch) {
      gpu::Vector parts[kBatch] = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) gpu::load_vector_if(slot + i <= last_slot_, parts[i], parameters_.part(slot + i, token) + (row_ % parameters_.tile_rows));
#pragma unroll
      for (const gpu::Vector& part : parts) total = total.merged_with(__builtin_bit_cast(gpu::Sums<kRun>, part));
    }
#pragma unroll
    for (int i = 0; i < kRun; ++i) total.values[i] += biases[i].as(layer_.bias_dtype);
    return total;
  }

 private:
  const Parameters& parameters_;
  const Layer& layer_;
  int row_;
  int first_slot_;
  int last_slot_;
};

// With a norm, a block has all of its token's results.
template <class T>
__global__ void __launch_bounds__(kMaxFinishThreads) matmul_stream_k_finish(const __grid_constant__ Parameters parameters) {
  const Problem& problem = parameters.problem;
  const auto token = static_cast<int>(blockIdx.y);
  const int place = kRun * static_cast<int>((blockIdx.x * blockDim.x) + threadIdx.x);
  const int index = problem.gate == Gate::none ? parameters.plan.layer_of(place / parameters.tile_rows) : 0;
  const int row = place - (parameters.plan.first_tiles[index] * parameters.tile_rows);
  const Layer& layer = problem.layers[index];
  const auto load = [&](std::uint32_t (&words)[kRun], const void* values) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) gpu::load_element_if(values != nullptr && row + i < layer.rows, words[i], static_cast<const T*>(values) + row + i);
  };
  const auto store = [&](const Rows& rows, const gpu::Sums<kRun>& results) {
#pragma unroll
    for (int i = 0; i < kRun; ++i)
      gpu::store_element_if(row + i < layer.rows, reinterpret_cast<T*>(rows[token]) + row + i, gpu::pack_word<T>(results.values[i], 0));
  };
  const Run own(parameters, index, row);
  const Run up(parameters, 1, row);
  std::uint32_t weights[kRun] = {};
  std::uint32_t residuals[kRun] = {};
  if (parameters.early) gpu::let_next_kernel_start();  // which waits for this one, and meanwhile only fetches weights
  load(weights, problem.norm_weight);
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();

  load(residuals, problem.residual[token]);
  gpu::Sums<kRun> results = own.sums(token);
  const gpu::Sums<kRun> ups = problem.gate == Gate::none ? gpu::Sums<kRun>{} : up.sums(token);
  float squares = 0;
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    float& result = results.values[i];
    result = problem.gate == Gate::none ? result + gpu::unpack<T>(residuals[i], 0) : gated(problem.gate, result, ups.values[i]);
    result = gpu::unpack<T>(gpu::pack_word<T>(result, 0), 0);
    squares += row + i < layer.rows ? result * result : 0;
  }
  store(layer.out, results);
  if (problem.norm_weight == nullptr) return;

  __shared__ gpu::Sums<1> of_warps[kMaxFinishThreads / gpu::kWarpThreads];
  const gpu::Sums<1> of_warp = gpu::Sums<1>{squares}.over_lanes(gpu::kWarpThreads);
  if (gpu::lane_index() == 0) of_warps[threadIdx.x / gpu::kWarpThreads] = of_warp;
  __syncthreads();
  squares = gpu::merge_all(of_warps, static_cast<int>(blockDim.x / gpu::kWarpThreads)).values[0];
  const float scale = inverse_sqrt((squares * quick_reciprocal(static_cast<float>(layer.rows))) + problem.eps);
#pragma unroll
  for (int i = 0; i < kRun; ++i) results.values[i] = results.values[i] * scale * (gpu::unpack<T>(weights[i], 0) + problem.weight_offset);
  store(problem.normed, results);
}

template <class T>
void launch_both(const Problem& problem, const Call& call) {
  const std::size_t index = knob("K", 0);
  const StreamTile& tile = kTiles[index];
  const int tokens = problem.tokens <= kMaxStreamTokens / 2 ? kMaxStreamTokens / 2 : kMaxStreamTokens;
  Parameters parameters{StreamPlan::of(problem, tile, call.device.sm_count * knob("KB", 1)), nullptr, tile.rows(), knob("E", 1), problem};
  const StreamPlan& plan = parameters.plan;
  const gpu::Scratch scratch(call.context, {{parameters.parts, std::int64_t{plan.slots()} * problem.tokens * tile.rows()}});
  const auto kernel = [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    return (tokens == 32 ? std::array{matmul_stream_k<T, 32, kIndex>...} : std::array{matmul_stream_k<T, 64, kIndex>...})[index];
  }(std::make_index_sequence<kTiles.size()>{});
  gpu::launch(kernel, {dim3(plan.blocks(), ceil_div(problem.tokens, tokens)), dim3(gpu::kWarpThreads * tile.warps), tile.stages * tile.stage_bytes(tokens)}, call.context, parameters);

  const int runs = plan.first_tiles[problem.gate == Gate::none ? kMaxLayers : 1] * tile.rows() / kRun;
  const int threads = problem.norm_weight == nullptr ? kFinishThreads : round_up(runs, gpu::kWarpThreads);
  gpu::launch(matmul_stream_k_finish<T>, {dim3(ceil_div(runs, threads), problem.tokens), dim3(threads)}, call.context, parameters);
}

}  // namespace

static_assert(kMaxNormedRows == kRun * kMaxFinishThreads);

void launch_stream_k(const Problem& problem, const Call& call) {
  problem.dtype == DType::fp16 ? launch_both<__half>(problem, call) : launch_both<__nv_bfloat16>(problem, call);
}

}  // namespace ridgeline::ops::matmul::gemv
