// A GEMV's block reads all of x for every few rows, which for many tokens is more than L2 can deliver. Here a tile has
// many rows, and k is split instead. A second kernel adds the parts up, and does whatever follows the layer.
#include "ops/matmul/gemv/sm90/stream_k.h"

#include "kernel/arch/sm90/tma.cuh"
#include "kernel/gemm/gemv/operands.cuh"
#include "kernel/launch_order.cuh"
#include "kernel/pipeline/pipeline.cuh"
#include "kernel/reduce.cuh"
#include "ops/matmul/gemv/sm90/steps.cuh"
#include "runtime/cuda/launch.h"
#include "runtime/cuda/scratch.h"
#include "runtime/cuda/tensor_map.h"

namespace ridgeline::ops::matmul::gemv {
namespace {

using gemm::Pending;

constexpr int kRowWarps = kTileRows / 16;
template <Format kFormat>
constexpr int kWarps = kRowWarps * halves_of(kFormat);  // that multiply; one more loads
template <Format kFormat>
constexpr int kThreads = (kWarps<kFormat> + 1) * gpu::kWarpThreads;
constexpr int kRun = 4;  // of results that a thread finishes
constexpr int kFinishThreads = 256;
constexpr int kMaxFinishThreads = 1024;

struct Parameters {
  StreamPlan plan;
  float* parts;  // [slots, tokens, a tile's rows]
  Problem problem;

  __device__ __forceinline__ float* part(int slot, int token) const {
    return parts + (((std::int64_t{slot} * problem.tokens) + token) * kTileRows);
  }
};

struct MainParameters {
  CUtensorMap maps[kMaxLayers + 1];  // x's is the last
  Parameters common;
};

// Runs through a block's steps.
struct Cursor {
  int tile;
  int step;

  // Returns whether that ended a tile.
  __device__ __forceinline__ bool advance(const StreamPlan& plan) {
    if (++step < plan.steps) return false;
    step = 0;
    ++tile;
    return true;
  }
};

// Unless its lines are the first to leave L2, a deep stream runs at five sixths of memory's rate.
__device__ __forceinline__ void stream_box(void* shared, const CUtensorMap& map, int column, int row,
                                           gpu::Barrier& full) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1, {%2, %3, "
      "0, 0}], [%4], %5;" ::"r"(gpu::shared_address(shared)),
      "l"(&map), "r"(column), "r"(row), "r"(gpu::shared_address(full.word())), "l"(gpu::evict_first_policy())
      : "memory");
}

template <Format kFormat, int kTokens>
class Block {
 public:
  static constexpr int kBoxes = packing_of(kFormat);
  static constexpr int kStageBytes = WeightTile::kBytes + (kBoxes * TokenTile<kTokens>::kBytes);
  // Over half of an SM's memory. Otherwise blocks that start early crowd onto some SMs, whose ports then set the pace.
  static constexpr int kStages = ceil_div(114 * 1024, kStageBytes);

  __device__ __forceinline__ Block(const MainParameters& parameters, gpu::SlotBarriers* barriers)
      : parameters_(parameters), plan_(parameters.common.plan), barriers_(barriers) {
    const int begin = static_cast<int>(blockIdx.x) * plan_.block_steps;
    count_ = min(plan_.block_steps, plan_.all_steps() - begin);
    first_ = {begin / plan_.steps, begin % plan_.steps};
  }

  // One thread calls this. The first stages' weights come while earlier kernels are ending.
  __device__ __forceinline__ void load() const {
    Cursor for_weights = first_;
    const auto load_weights = [&](int slot) {
      const int layer = plan_.layer_of(for_weights.tile);
      barriers_[slot].full.arrive_expecting(kStageBytes);
      stream_box(stage(slot), parameters_.maps[layer], for_weights.step * kBoxColumns,
                 (for_weights.tile - plan_.first_tiles[layer]) * kTileRows, barriers_[slot].full);
      for_weights.advance(plan_);
    };
    const int early = parameters_.common.problem.settled ? min(kStages, count_) : 0;
    gpu::prefetch_map(parameters_.maps[kMaxLayers]);
#pragma unroll 1
    for (int slot = 0; slot < early; ++slot) load_weights(slot);
    gpu::wait_for_previous_kernel();
    gpu::let_next_kernel_start();

    gpu::PipelineWriter pipeline(barriers_, kStages);
    Cursor for_tokens = first_;
#pragma unroll 1
    for (int i = 0; i < count_; ++i, pipeline.advance(), for_tokens.advance(plan_)) {
      gpu::Barrier& full = pipeline.wait_empty();
      if (i >= early) load_weights(pipeline.slot());
#pragma unroll
      for (int box = 0; box < kBoxes; ++box) {
        gpu::load_box(stage(pipeline.slot()) + WeightTile::kBytes + (box * TokenTile<kTokens>::kBytes),
                      parameters_.maps[kMaxLayers],
                      {((for_tokens.step * kBoxes) + box) * kBoxColumns, first_token(), 0, 0}, full);
      }
    }
    pipeline.wait_until_drained();
  }

  template <class T>
  __device__ __forceinline__ void multiply(WarpPlace warp) const {
    gpu::PipelineReader pipeline(barriers_, kStages);
    gpu::wait_for_previous_kernel();
    gpu::let_next_kernel_start();
    float acc[kTokens / 8][4] = {};
    Cursor cursor = first_;
    Step<T, kFormat, kTokens> next;
    const auto move_to = [&](int tile, int step) {
      const int layer = plan_.layer_of(tile);
      next.move_to({parameters_.common.problem, layer, tile - plan_.first_tiles[layer], step}, warp);
    };
    move_to(cursor.tile, cursor.step);
    next.load_scales();
#pragma unroll 1
    for (int left = count_; left > 0; --left) {
      const auto step = next;
      if (left > 1 && cursor.step + 1 == plan_.steps) move_to(cursor.tile + 1, 0);
      if (left > 1) next.load_scales();
      pipeline.wait_full();
      step.multiply(acc, stage(pipeline.slot()), warp);
      __syncwarp();
      pipeline.release_and_advance();
      const int slot = ((static_cast<int>(blockIdx.x) + cursor.tile) * halves_of(kFormat)) + warp.half;
      if (cursor.advance(plan_) || left == 1) store_and_clear(acc, slot, warp.rows);
    }
  }

 private:
  static __device__ __forceinline__ int first_token() { return static_cast<int>(blockIdx.y) * kTokens; }
  static __device__ __forceinline__ std::byte* stage(int slot) {
    return gpu::dynamic_shared_memory() + (slot * kStageBytes);
  }

  __device__ __forceinline__ void store_and_clear(float (&acc)[kTokens / 8][4], int slot, int warp) const {
    const Parameters& common = parameters_.common;
    const int token = first_token() + (2 * (gpu::lane_index() % 4));
    float* const corner = common.part(slot, token) + (16 * warp) + (gpu::lane_index() / 4);
#pragma unroll
    for (int i = 0; i < kTokens / 2; ++i) {
      const int further = (i / 4 * 8) + (i % 2);
      gpu::store_element_if(token + further < common.problem.tokens, corner + (further * kTileRows) + (i / 2 % 2 * 8),
                            __float_as_uint(acc[i / 4][i % 4]));
      acc[i / 4][i % 4] = 0;
    }
  }

  const MainParameters& parameters_;
  const StreamPlan& plan_;
  gpu::SlotBarriers* barriers_;
  int count_;
  Cursor first_;
};

template <class T, Format kFormat, int kTokens>
__global__ void __launch_bounds__(kThreads<kFormat>, 1)
    matmul_stream_k(const __grid_constant__ MainParameters parameters) {
  __shared__ gpu::SlotBarriers barriers[Block<kFormat, kTokens>::kStages];
  if (static_cast<int>(threadIdx.x) < Block<kFormat, kTokens>::kStages) {
    barriers[threadIdx.x].init(1, kWarps<kFormat>);
    gpu::publish_barriers();
  }
  const Block<kFormat, kTokens> block(parameters, barriers);
  __syncthreads();
  const int warp = gpu::warp_index();
  if (warp < kWarps<kFormat>) {
    block.template multiply<T>(halves_of(kFormat) == 1 ? WarpPlace{warp, 0}
                                                       : WarpPlace{warp % kRowWarps, warp / kRowWarps});
  } else if (gpu::elect_one()) {
    block.load();
  }
}

// A run of one layer's results for one token. Its first loads are apart from their use, since latency is the whole
// cost.
class Run {
 public:
  __device__ __forceinline__ Run(const Parameters& parameters, int index, int row, int token, bool wanted) {
    const Layer& layer = parameters.problem.layers[index];
    const int tile = parameters.plan.first_tiles[index] + (row / kTileRows);
    const int slot = parameters.plan.first_slot(tile);
    next_ = parameters.part(slot, token) + (row % kTileRows);
    stride_ = parameters.problem.tokens * kTileRows;
    left_ = wanted && row < layer.rows ? parameters.plan.last_slot(tile) + 1 - slot : 0;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      Pending bias;
      bias.load_if(wanted && layer.bias != nullptr && row + i < layer.rows, layer.bias, layer.bias_dtype, row + i);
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
  gpu::Sums<kRun> total_;
};

// With a norm, a block has all of its token's results.
template <class T>
__global__ void __launch_bounds__(kMaxFinishThreads)
    matmul_stream_k_finish(const __grid_constant__ Parameters parameters) {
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

  __shared__ gpu::Sums<1> of_warps[kMaxFinishThreads / gpu::kWarpThreads];
  const gpu::Sums<1> of_warp = gpu::Sums<1>{squares}.over_lanes(gpu::kWarpThreads);
  if (gpu::lane_index() == 0) of_warps[threadIdx.x / gpu::kWarpThreads] = of_warp;
  __syncthreads();
  squares = gpu::merge_all(of_warps, static_cast<int>(blockDim.x / gpu::kWarpThreads)).values[0];
  const float scale = inverse_sqrt((squares * quick_reciprocal(static_cast<float>(layer.rows))) + problem.eps);
#pragma unroll
  for (int i = 0; i < kRun; ++i)
    results.values[i] = results.values[i] * scale * (gpu::unpack<T>(weights[i], 0) + problem.weight_offset);
  store(problem.normed, results);
}

CUtensorMap map_of(const Rows& rows, int count, int columns, int box_rows) {
  return gpu::swizzled_map({rows.data, 2, {columns, count, 1, 1}, {rows.pitch / 2, 0, 0}, /*is_streamed=*/true},
                           box_rows);
}

template <class T, Format kFormat, int kTokens>
void multiply(const Parameters& common, const Call& call) {
  const Problem& problem = common.problem;
  MainParameters parameters{{}, common};
  for (int i = 0; i < problem.layer_count; ++i)
    parameters.maps[i] =
        map_of(problem.layers[i].weight, problem.layers[i].rows, problem.columns / packing_of(kFormat), kTileRows);
  parameters.maps[kMaxLayers] = map_of(problem.x, problem.tokens, problem.columns, kTokens);
  gpu::launch(matmul_stream_k<T, kFormat, kTokens>,
              {dim3(common.plan.blocks(), ceil_div(problem.tokens, kTokens)), kThreads<kFormat>,
               Block<kFormat, kTokens>::kStages * Block<kFormat, kTokens>::kStageBytes},
              call.context, parameters);
}

template <class T, Format kFormat>
void launch_both(const Problem& problem, const Call& call) {
  Parameters parameters{StreamPlan::of(problem, call.device.sm_count), nullptr, problem};
  const StreamPlan& plan = parameters.plan;
  const gpu::Scratch scratch(call.context,
                             {{parameters.parts, std::int64_t{plan.slots()} * problem.tokens * kTileRows}});
  constexpr int kFewest = kFormat == Format::plain ? 16 : 8;
  constexpr int kMost = kFormat == Format::plain ? kMaxStreamTokens : 32;  // for which there are registers
  (problem.tokens <= kFewest ? multiply<T, kFormat, kFewest>
   : problem.tokens <= 16    ? multiply<T, kFormat, 16>
   : problem.tokens <= 32    ? multiply<T, kFormat, 32>
                             : multiply<T, kFormat, kMost>)(parameters, call);

  const int runs = plan.first_tiles[problem.gate == Gate::none ? kMaxLayers : 1] * kTileRows / kRun;
  const int threads = problem.norm_weight == nullptr ? kFinishThreads : round_up(runs, gpu::kWarpThreads);
  gpu::launch(matmul_stream_k_finish<T>, {dim3(ceil_div(runs, threads), problem.tokens), dim3(threads)}, call.context,
              parameters);
}

}  // namespace

static_assert(kMaxNormedRows == kRun * kMaxFinishThreads);

void launch_stream_k(const Problem& problem, const Call& call) {
  if (problem.format == Format::mxfp4) return launch_both<__nv_bfloat16, Format::mxfp4>(problem, call);
  const auto with = [&]<class T>(T /*type*/) {
    (problem.format == Format::fp8 ? launch_both<T, Format::fp8> : launch_both<T, Format::plain>)(problem, call);
  };
  problem.dtype == DType::fp16 ? with(__half{}) : with(__nv_bfloat16{});
}

}  // namespace ridgeline::ops::matmul::gemv
