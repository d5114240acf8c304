// A warp's accumulators leave through shared memory, a patch at a time, so that its stores run along the rows and the
// epilogue is compiled for a few runs of accumulators.
#pragma once

#include <array>
#include <type_traits>

#include "kernel/epilogue/steps.cuh"
#include "kernel/shared_memory.cuh"
#include "kernel/vector_access.cuh"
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
  static constexpr int kRowsApart = gpu::kWarpThreads / kLanesInRow;
  static constexpr int kRows = 4;
  static_assert(kPatchRows % (kRows * kRowsApart) == 0);

  __device__ __forceinline__ RunWriter(const Parameters& parameters, const WorkTile& work_tile, int first_column)
      : parameters_(parameters),
        batch_{work_tile.outer_batch, work_tile.inner_batch},
        spacing_(parameters.out_in_runs ? 1 : kLanesInRow),
        place_(gpu::lane_index() % kLanesInRow * (parameters.out_in_runs ? kRun : 1)),
        columns_left_(parameters.b.extent - first_column - place_),
        first_((work_tile.split * parameters.split_stride) + parameters.out.offset(batch_, 0, first_column + place_)) {
    const Epilogue& epilogue = parameters.epilogue;
#pragma unroll
    for (int j = 0; j < kRun; ++j) {
      const int column = min(first_column + place_ + (j * spacing_), parameters.b.extent - 1);
      scales_[j] = value_of(epilogue.column_scale, 0, column, 1);
      biases_[j] = epilogue.bias.row_stride == 0 ? value_of(epilogue.bias, 0, column, -0.0F) : -0.0F;
    }
  }

  // Finishes kRows rows, kRowsApart from each other, so that they share each branch and wait.
  __device__ __forceinline__ void finish(const Sum* acc, int row) const {
    constexpr int kApart = kRowsApart * (kColumns + kPatchPadding);
    Runs<Sum> runs;
    if (parameters_.out_in_runs) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) runs[i] = *reinterpret_cast<const Run<Sum>*>(acc + (i * kApart) + place_);
    } else {
      for_each([&](int i, int j) { runs[i].values[j] = acc[(i * kApart) + place_ + (j * kLanesInRow)]; });
    }
    const DType dtype = parameters_.out.dtype;
    if constexpr (std::is_integral_v<Sum>) {
      if (dtype == DType::int32) return store(runs, row);
    }
    const Runs<Real> results = apply_epilogue(runs, row);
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
  template <class T>
  using Runs = std::array<Run<T>, kRows>;

  template <class Visit>
  static __device__ __forceinline__ void for_each(Visit visit) {
#pragma unroll
    for (int i = 0; i < kRows * kRun; ++i) visit(i / kRun, i % kRun);
  }

  __device__ __forceinline__ Real value_of(const Matrix& vector, int row, int column, Real if_absent) const {
    if (vector.data == nullptr) return if_absent;
    const std::int64_t at = vector.offset(batch_, row, column);
    if constexpr (std::is_same_v<Real, double>) return static_cast<const double*>(vector.data)[at];
    return load_float(vector.data, vector.dtype, at);
  }

  __device__ __forceinline__ Runs<Real> apply_epilogue(const Runs<Sum>& runs, int row) const {
    const Epilogue& epilogue = parameters_.epilogue;
    Runs<Real> results;
    const auto transform = [&](auto update) {
      for_each([&](int i, int j) { results[i].values[j] = update(results[i].values[j], i, j); });
    };
    const auto of_rows = [&](const Matrix& vector) {
      std::array<Real, kRows> values;
#pragma unroll
      for (int i = 0; i < kRows; ++i)
        values[i] = value_of(vector, min(row + (i * kRowsApart), parameters_.a.extent - 1), 0, 0);
      return [=](int i) { return values[i]; };
    };
    transform([&](Real, int i, int j) -> Real {
      if constexpr (std::is_integral_v<Sum>) return float_of_sum(runs[i].values[j]);
      return runs[i].values[j];
    });
    if (epilogue.row_scale.data != nullptr) transform(scale_rows(of_rows(epilogue.row_scale)));
    transform(scale_and_bias_columns(scales_, biases_));
    if (epilogue.bias.row_stride != 0) transform(bias_rows(of_rows(epilogue.bias)));
    if constexpr (std::is_same_v<Real, float>)
      with_activation(epilogue, [&](auto function) { transform(activate(function)); });
    return results;
  }

  template <class Half>
  static __device__ __forceinline__ Runs<std::uint16_t> rounded(const Runs<Real>& runs) {
    Runs<std::uint16_t> results;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const Real(&values)[kRun] = runs[i].values;
      const uint2 words{gpu::pack_word<Half>(values[0], values[1]), gpu::pack_word<Half>(values[2], values[3])};
      memcpy(&results[i], &words, sizeof(words));
    }
    return results;
  }

  template <class T>
  __device__ __forceinline__ void store(const Runs<T>& runs, int row) const {
    const Matrix& out = parameters_.out;
    T* const first = static_cast<T*>(out.data) + first_ + (row * out.row_stride);
    const auto target = [&](int i) { return first + (i * kRowsApart * out.row_stride); };
    const auto exists = [&](int i, int j) {
      return row + (i * kRowsApart) < parameters_.a.extent && j * kLanesInRow < columns_left_;
    };
    if (!parameters_.out_in_runs) {
      return for_each([&](int i, int j) {
        if (exists(i, j)) target(i)[j * kLanesInRow * out.column_stride] = runs[i].values[j];
      });
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      using Bits = std::conditional_t<sizeof(Run<T>) == sizeof(uint2), uint2, uint4>;
      Bits bits;
      memcpy(&bits, &runs[i], sizeof(bits));
      if (exists(i, 0)) *reinterpret_cast<Bits*>(target(i)) = bits;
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

// Takes over the pipeline's memory, so the block must have finished with that.
template <Tile kTile, class Accumulators>
__device__ __forceinline__ void store_accumulators(const Parameters& parameters, const WorkTile& work_tile,
                                                   const Accumulators& acc) {
  using Sum = typename Accumulators::Sum;
  using Writer = RunWriter<Sum, kTile.warp_columns>;
  using Warp = WarpPlace<kTile>;
  constexpr int kPatches = kTile.warp_rows / kPatchRows;
  auto* const patch = reinterpret_cast<Sum*>(gpu::dynamic_shared_memory() + (Warp::index() * kTile.patch_bytes()));
  const Writer writer(parameters, work_tile, work_tile.column + Warp::column());
#pragma unroll 1
  for (int index = 0; index < kPatches; ++index) {
#pragma unroll
    for (int i = 0; i < kPatches; ++i) {
      if (i == index) acc.write_patch(i, patch);  // registers take no run-time index
    }
    __syncwarp();
    const int first_row = work_tile.row + Warp::row() + (index * kPatchRows);
    const int rows = min(parameters.a.extent - first_row, kPatchRows);
#pragma unroll 1
    for (int row = gpu::lane_index() / Writer::kLanesInRow; row < rows; row += Writer::kRows * Writer::kRowsApart) {
      writer.finish(patch + (row * (kTile.warp_columns + kPatchPadding)), first_row + row);
    }
    __syncwarp();
  }
}

}  // namespace ridgeline::ops::matmul::sm80
