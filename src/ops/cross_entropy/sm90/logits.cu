#include "kernel/reduce.cuh"
#include "ops/cross_entropy/sm90/logits.h"
#include "ops/matmul/lowering.h"
#include "ops/matmul/sm90/launch.h"
#include "ops/matmul/sm90/sliced_gemm.cuh"

namespace ridgeline::ops::cross_entropy {
namespace {

namespace sm90 = matmul::sm90;

constexpr int kThreads = sm90::kTiles[sm90::kSlicedTile].threads();

struct Parameters {
  sm90::Parameters dense;
  matmul::Matrix bias;
  Parts parts;
};

template <class T>
struct LogitsPass {
  static constexpr int kLanes = 4;
  static constexpr int kColumnsInOne = 1;
  static constexpr gpu::Major kMajor = gpu::Major::k;

  const Parameters& parameters;

  __device__ __forceinline__ int columns() const { return parameters.dense.n; }
  __device__ __forceinline__ bool has_bias() const { return parameters.bias.data != nullptr; }
  __device__ __forceinline__ float bias(const gemm::WorkTile& /*tile*/, int column) const {
    const matmul::Matrix& bias = parameters.bias;
    return load_float(bias.data, bias.dtype, min(column, columns() - 1) * bias.column_stride);
  }

  static __device__ __forceinline__ void prefetch(sm90::Cell /*cell*/) {}
  static __device__ __forceinline__ void fetch(sm90::Cell /*cell*/) {}

  __device__ __forceinline__ void finish(sm90::Cell cell, std::array<gpu::Vector, 2> vectors) const {
    const matmul::Matrix& out = parameters.dense.out;
    T* const target = static_cast<T*>(out.data) + (cell.row * out.row_stride) + cell.column;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const bool exists = cell.exists && cell.column + (8 * kLanes * i) < columns();
      gpu::store_vector_if(exists, target + (8 * kLanes * i), vectors[i]);
#pragma unroll
      for (std::uint32_t& word : vectors[i]) word = exists ? word : gpu::kMinusInfinities<T>;
    }
    const auto logit = [&](int i) { return gpu::unpack<T>(vectors[i / 8][i % 8 / 2], i % 2); };
    gpu::ExpSum own = gpu::ExpSum::none();
#pragma unroll
    for (int i = 0; i < 16; ++i) own.peak = fmaxf(own.peak, logit(i));
#pragma unroll
    for (int i = 0; i < 16; ++i) own.sum += gpu::quick_exp(logit(i) - own.peak);
    const gpu::ExpSum part = own.over_lanes(kLanes);
    if (cell.exists && cell.column % Parts::kClasses == 0)
      parameters.parts.at(cell.row, cell.column / Parts::kClasses) = part;
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads, 1) cross_entropy_logits(const __grid_constant__ Parameters parameters) {
  gemm::run(sm90::SlicedGemm<T, LogitsPass<T>>{{parameters.dense}, {parameters}});
}

}  // namespace

bool try_logits(const Call& call, const TensorView& logits, const Parts& parts, const TensorView& x,
                const TensorView& b, const std::optional<TensorView>& bias) {
  if (logits.element_count() == 0) return false;
  matmul::Problem problem = matmul::Lowering(logits, x, b, {.bias = bias})[0];
  const matmul::Matrix biases = std::exchange(problem.epilogue, {}).bias;
  if (!sm90::may_fuse(problem, call)) return false;
  const sm90::Shape shape = sm90::shape_of(problem);
  const auto plan = sm90::sliced_plan(shape, call.device);
  if (!plan || !shape.b.k_major) return false;
  gpu::launch(x.dtype() == DType::fp16 ? cross_entropy_logits<__half> : cross_entropy_logits<__nv_bfloat16>,
              sm90::launch_shape_of(*plan), call.context,
              Parameters{sm90::parameters_for(problem, sm90::for_slices(shape), *plan), biases, parts});
  return true;
}

}  // namespace ridgeline::ops::cross_entropy
