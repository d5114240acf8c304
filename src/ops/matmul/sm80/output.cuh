// A warp's sums leave through shared memory, a patch at a time, so that its stores run along the rows and the epilogue
// is compiled for one run of sums.
#pragma once

#include <type_traits>

#include "cuda/common/shared_memory.cuh"
#include "cuda/common/vector_access.cuh"
#include "ops/matmul/epilogue.h"
#include "ops/matmul/sm80/parameters.h"
#include "ops/matmul/sm80/warp_place.cuh"

namespace ridgeline::ops::matmul::sm80 {

// A lane finishes the same run of columns in every row: neighbours if the output takes vectors, and otherwise columns
// that interleave with the other lanes'.
template <class Sum, int kColumns>
class RunWriter {
 public:
  static constexpr int kRun = gpu::kChunkBytes / sizeof(Sum);
  static constexpr int kLanesInRow = kColumns / kRun;

  __device__ __forceinline__ RunWriter(const Parameters& parameters, const Task& task, int first_column)
      : parameters_(parameters),
        batch_{task.outer_batch, task.inner_batch},
        spacing_(parameters.out_in_runs ? 1 : kLanesInRow),
        place_(gpu::lane_index() % kLanesInRow * (parameters.out_in_runs ? kRun : 1)),
        columns_left_(parameters.b.extent - first_column - place_),
        first_((task.split * parameters.split_stride) + parameters.out.offset(batch_, 0, first_column + place_)) {
    const Epilogue& epilogue = parameters.epilogue;
#pragma unroll
    for (int j = 0; j < kRun; ++j) {
      const int column = min(first_column + place_ + (j * spacing_), parameters.b.extent - 1);
      scales_[j] = value_of(epilogue.column_scale, 0, column, 1);
      biases_[j] = epilogue.bias.row_stride == 0 ? value_of(epilogue.bias, 0, column, -0.0F) : -0.0F;
    }
  }

  __device__ __forceinline__ void finish(const Sum* sums, int row) const {
    Run<Sum> run;
    if (parameters_.out_in_runs) {
      run = *reinterpret_cast<const Run<Sum>*>(sums + place_);
    } else {
#pragma unroll
      for (int j = 0; j < kRun; ++j) run.values[j] = sums[place_ + (j * kLanesInRow)];
    }
    const DType dtype = parameters_.out.dtype;
    if constexpr (std::is_integral_v<Sum>) {
      if (dtype == DType::int32) return store(run, row);
    }
    const Run<Real> results = apply_epilogue(run, row);
    if constexpr (std::is_same_v<Real, float>) {
      if (dtype == DType::fp16) return store(rounded<__half>(results), row);
      if (dtype == DType::bf16) return store(rounded<__nv_bfloat16>(results), row);
    }
    store(results, row);
  }

 private:
  using Real = std::conditional_t<std::is_integral_v<Sum>, float, Sum>;

  template <class T>
  struct alignas(kRun * sizeof(T)) Run {
    T values[kRun];
  };

  __device__ __forceinline__ Real value_of(const Matrix& vector, int row, int column, Real if_absent) const {
    if (vector.data == nullptr) return if_absent;
    const std::int64_t at = vector.offset(batch_, row, column);
    if constexpr (std::is_same_v<Real, double>) return static_cast<const double*>(vector.data)[at];
    return load_float(vector.data, vector.dtype, at);
  }

  __device__ __forceinline__ Run<Real> apply_epilogue(const Run<Sum>& run, int row) const {
    const Epilogue& epilogue = parameters_.epilogue;
    Run<Real> results;
    const auto transform = [&](auto update) {
#pragma unroll
      for (int j = 0; j < kRun; ++j) results.values[j] = update(results.values[j], j);
    };
    transform([&](Real, int j) -> Real {
      if constexpr (std::is_integral_v<Sum>) return float_of_sum(run.values[j]);
      return run.values[j];
    });
    if (epilogue.row_scale.data != nullptr) {
      transform([scale = value_of(epilogue.row_scale, row, 0, 1)](Real sum, int) { return sum * scale; });
    }
    transform([&](Real sum, int j) { return fma(sum, scales_[j], biases_[j]); });
    if (epilogue.bias.row_stride != 0) {
      transform([bias = value_of(epilogue.bias, row, 0, 0)](Real sum, int) { return sum + bias; });
    }
    if constexpr (std::is_same_v<Real, float>) {
      with_activation(epilogue, [&](auto activate) { transform([&](float sum, int) { return activate(sum); }); });
    }
    return results;
  }

  template <class Half>
  static __device__ __forceinline__ Run<std::uint16_t> rounded(const Run<Real>& run) {
    const uint2 words{gpu::pack_word<Half>(run.values[0], run.values[1]),
                      gpu::pack_word<Half>(run.values[2], run.values[3])};
    Run<std::uint16_t> result;
    memcpy(&result, &words, sizeof(result));
    return result;
  }

  template <class T>
  __device__ __forceinline__ void store(const Run<T>& run, int row) const {
    const Matrix& out = parameters_.out;
    T* const target = static_cast<T*>(out.data) + first_ + (row * out.row_stride);
    if (parameters_.out_in_runs) {
      using Bits = std::conditional_t<sizeof(run) == sizeof(uint2), uint2, uint4>;
      Bits bits;
      memcpy(&bits, &run, sizeof(run));
      if (columns_left_ > 0) *reinterpret_cast<Bits*>(target) = bits;
      return;
    }
#pragma unroll
    for (int j = 0; j < kRun; ++j) {
      if (j * kLanesInRow < columns_left_) target[j * kLanesInRow * out.column_stride] = run.values[j];
    }
  }

  const Parameters& parameters_;
  Batch batch_;
  int spacing_;
  int place_;  // of its first column, among the warp's
  int columns_left_;
  std::int64_t first_;
  Real scales_[kRun];
  Real biases_[kRun];
};

// Takes over the ring's memory, so the block must have finished with that.
template <Tile kTile, class Sums>
__device__ __forceinline__ void store_sums(const Parameters& parameters, const Task& task, const Sums& sums) {
  using Sum = typename Sums::Sum;
  using Writer = RunWriter<Sum, kTile.warp_columns>;
  using Warp = WarpPlace<kTile>;
  constexpr int kPatches = kTile.warp_rows / kPatchRows;
  auto* const patch = reinterpret_cast<Sum*>(gpu::dynamic_shared_memory() + (Warp::index() * kTile.patch_bytes()));
  const Writer writer(parameters, task, task.column + Warp::column());
#pragma unroll 1
  for (int index = 0; index < kPatches; ++index) {
#pragma unroll
    for (int i = 0; i < kPatches; ++i) {
      if (i == index) sums.write_patch(i, patch);  // registers take no run-time index
    }
    __syncwarp();
    const int first_row = task.row + Warp::row() + (index * kPatchRows);
    const int rows = min(parameters.a.extent - first_row, kPatchRows);
#pragma unroll 1
    for (int row = gpu::lane_index() / Writer::kLanesInRow; row < rows;
         row += gpu::kWarpThreads / Writer::kLanesInRow) {
      writer.finish(patch + (row * (kTile.warp_columns + kPatchPadding)), first_row + row);
    }
    __syncwarp();
  }
}

}  // namespace ridgeline::ops::matmul::sm80
