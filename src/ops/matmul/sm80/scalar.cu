// The last resort, for any layout and any extent. It uses no tensor cores.
#include "kernel/launch_order.cuh"
#include "ops/matmul/kernels.h"
#include "ops/matmul/sm80/scalar.cuh"
#include "runtime/cuda/launch.h"

namespace ridgeline::ops::matmul {
namespace {

using scalar::kSide;
using scalar::kThreads;

template <class Sum, class A, class B = A>
__global__ void __launch_bounds__(kThreads, 1) matmul_scalar(const __grid_constant__ Problem problem) {
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();
  const std::int64_t across = ceil_div(problem.n, kSide);
  const std::int64_t tiles = ceil_div(problem.m, kSide) * across;
  for (std::int64_t index = blockIdx.x; index < problem.batch.count() * tiles; index += gridDim.x) {
    const Batch batch = problem.batch.at(index / tiles);
    const std::int64_t row = index % tiles / across * kSide;
    const std::int64_t column = index % across * kSide;
    scalar::compute_tile<Sum, A, B>(problem, batch, row, column);
  }
}

template <class A>
auto fp8_instance(DType b) {
  return b == DType::e4m3 ? &matmul_scalar<float, A, __nv_fp8_e4m3> : &matmul_scalar<float, A, __nv_fp8_e5m2>;
}

auto instance_for(DType a, DType b) {
  if (is_fp8(a)) return a == DType::e4m3 ? fp8_instance<__nv_fp8_e4m3>(b) : fp8_instance<__nv_fp8_e5m2>(b);
  if (is_half(a)) return a == DType::fp16 ? &matmul_scalar<float, __half> : &matmul_scalar<float, __nv_bfloat16>;
  if (a == DType::int8) return &matmul_scalar<std::uint32_t, std::int8_t>;
  return a == DType::fp64 ? &matmul_scalar<double, double> : &matmul_scalar<float, float>;
}

}  // namespace

void run_sm80_scalar(const Problem& problem, const Call& call) {
  const std::int64_t tiles = problem.batch.count() * ceil_div(problem.m, kSide) * ceil_div(problem.n, kSide);
  gpu::launch(instance_for(problem.a.dtype, problem.b.dtype),
              {static_cast<unsigned>(std::min<std::int64_t>(tiles, 1 << 24)), kThreads}, call.context, problem);
}

}  // namespace ridgeline::ops::matmul
