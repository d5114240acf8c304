// rms_norm that also rounds its result. A block has a row, and half of a warp has 128 of its values.
#include "kernel/block_sum.cuh"
#include "kernel/launch_order.cuh"
#include "kernel/vector_access.cuh"
#include "ops/fp8/conversions.h"
#include "ops/fp8/rounding.cuh"
#include "runtime/cuda/launch.h"
#include "runtime/elements.h"

namespace ridgeline::ops::fp8 {
namespace {

constexpr int kMaxThreads = 512;
constexpr int kWidth = 8;  // of a vector
constexpr int kBlockLanes = 128 / kWidth;
constexpr int kMostSlots = 4;

struct Parameters {
  const std::uint16_t* x;
  const std::uint16_t* weight;
  std::uint16_t* normed;
  std::byte* values;
  float* scales;
  std::int64_t x_pitch;
  std::int64_t scale_strides[2];
  int columns;
  float eps;
  float weight_offset;
};

// Magnitudes compare as their bits do, and NaN's are the largest.
template <class T>
__device__ __forceinline__ int peak_of_block(const gpu::Vector& words) {
  constexpr std::uint32_t kMagnitudes = 0x7FFF7FFFU;
  std::uint32_t peaks = 0;
#pragma unroll
  for (const std::uint32_t word : words) peaks = __vmaxu2(peaks, word & kMagnitudes);
  std::uint32_t peak = max(peaks & 0xFFFFU, peaks >> 16U);
  gpu::butterfly(kBlockLanes, [&](int offset) { peak = max(peak, __shfl_xor_sync(gpu::kWholeWarp, peak, offset)); });
  return __float_as_int(gpu::unpack<T>(peak, 0));
}

template <class T, int kSlots>
__global__ void __launch_bounds__(kMaxThreads, 2) rms_norm_to_fp8(const __grid_constant__ Parameters parameters) {
  const std::int64_t row = blockIdx.x;
  const int columns = parameters.columns;
  const auto column_of = [](int slot) { return static_cast<int>(kWidth * (threadIdx.x + (slot * blockDim.x))); };
  const auto at = [](const gpu::Vector& words, int i) { return gpu::unpack<T>(words[i / 2], i % 2); };
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();

  gpu::Vector x[kSlots] = {};
  gpu::Vector weights[kSlots] = {};
#pragma unroll
  for (int slot = 0; slot < kSlots; ++slot) {
    const int column = column_of(slot);
    gpu::load_vector_if(column < columns, x[slot], parameters.x + (row * parameters.x_pitch) + column);
    gpu::load_vector_if(column < columns, weights[slot], parameters.weight + column);
  }
  float squares = 0;
#pragma unroll
  for (int i = 0; i < kSlots * kWidth; ++i) squares += at(x[i / kWidth], i % kWidth) * at(x[i / kWidth], i % kWidth);
  const float factor =
      inverse_sqrt((gpu::sum_over_block(squares) * quick_reciprocal(static_cast<float>(columns))) + parameters.eps);

#pragma unroll
  for (int slot = 0; slot < kSlots; ++slot) {
    const int column = column_of(slot);
    const bool exists = column < columns;
    const gpu::Vector normed = gpu::pack_vector<T>(
        [&](int i) { return at(x[slot], i) * factor * (at(weights[slot], i) + parameters.weight_offset); });
    gpu::store_vector_if(exists, parameters.normed + (row * columns) + column, normed);
    const float scale = scale_for(peak_of_block<T>(exists ? normed : gpu::Vector{}));
    if (!exists) continue;
    const auto value = [&](int i) { return at(normed, i); };
    *reinterpret_cast<uint2*>(parameters.values + (row * columns) + column) = {round_four(value, 0, scale),
                                                                               round_four(value, 4, scale)};
    if (threadIdx.x % kBlockLanes == 0)
      parameters.scales[(row * parameters.scale_strides[0]) + (column / 128 * parameters.scale_strides[1])] = scale;
  }
}

bool is_in_vectors(const TensorView& view) {
  const std::int64_t pitch = view.rank() > 1 ? view.strides()[0] : 0;
  return view.strides()[-1] == 1 &&
         ((reinterpret_cast<std::intptr_t>(view.data()) / 2) | pitch | view.shape()[-1]) % kWidth == 0;
}

}  // namespace

bool try_quantize_normed(const Call& call, const Fp8View& out, const TensorView& normed, const TensorView& x,
                         const TensorView& weight, float eps, float weight_offset) {
  const std::int64_t rows = x.shape()[0];
  const std::int64_t vectors = x.shape()[1] / kWidth;
  if (!is_half(x.dtype()) || weight.dtype() != x.dtype() || weight.shape() != Dims{x.shape()[1]} || !is_in_vectors(x) ||
      !is_in_vectors(weight) || vectors > std::int64_t{kMostSlots} * kMaxThreads || rows >= 1 << 30)
    return false;
  // Slots take turns, so few rows are spread over more threads.
  const bool spreads = vectors <= kMaxThreads && rows <= std::int64_t{2} * call.device.sm_count;
  const auto instance = [&]<class T>(T /*type*/) {
    return spreads ? rms_norm_to_fp8<T, 1> : rms_norm_to_fp8<T, kMostSlots>;
  };
  const std::int64_t threads = round_up(ceil_div(vectors, spreads ? 1 : kMostSlots), gpu::kWarpThreads);
  gpu::launch(x.dtype() == DType::fp16 ? instance(__half{}) : instance(__nv_bfloat16{}),
              {static_cast<unsigned>(rows), static_cast<unsigned>(threads)}, call.context,
              {.x = static_cast<const std::uint16_t*>(x.data()),
               .weight = static_cast<const std::uint16_t*>(weight.data()),
               .normed = static_cast<std::uint16_t*>(normed.data()),
               .values = static_cast<std::byte*>(out.values.data()),
               .scales = static_cast<float*>(out.scales.data()),
               .x_pitch = x.strides()[0],
               .scale_strides = {out.scales.strides()[0], out.scales.strides()[1]},
               .columns = static_cast<int>(x.shape()[1]),
               .eps = eps,
               .weight_offset = weight_offset});
  return true;
}

}  // namespace ridgeline::ops::fp8
