// The GEMV's operands. A lane takes a vector's neighbouring values of k from both, which only reorders each sum.
#pragma once

#include "kernel/arch/sm80/shared_access.cuh"
#include "kernel/gemm/gemv/plan.h"
#include "kernel/shared_memory.cuh"
#include "kernel/vector_access.cuh"
#include "kernel/warp.cuh"
#include "kernel/widen.cuh"
#include "ridgeline/dtype.h"

namespace ridgeline::gemm {

// A value of fp16, bf16 or fp32 that is converted only once it is used, so that no warp waits for it sooner.
struct Pending {
  std::uint32_t bits = 0;

  __device__ __forceinline__ void load_if(bool wanted, const void* data, DType dtype, std::int64_t index) {
    gpu::load_element_if(wanted && dtype == DType::fp32, bits, static_cast<const float*>(data) + index);
    gpu::load_element_if(wanted && dtype != DType::fp32, bits, static_cast<const std::uint16_t*>(data) + index);
  }

  __device__ __forceinline__ float as(DType dtype) const {
    if (dtype == DType::fp16) return gpu::unpack<__half>(bits, 0);
    return __uint_as_float(dtype == DType::fp32 ? bits : bits << 16U);
  }
};

// The whole block starts to copy a row of activations to shared memory, and pads it with zeros to whole stages.
__device__ __forceinline__ void stage_row(std::byte* target, const void* source, int columns) {
  for (auto at = static_cast<int>(16 * threadIdx.x); at < 2 * round_up(columns, kMaxGemvDepth * kGemvStep);
       at += 16 * kGemvThreads)
    gpu::copy_vector_async(gpu::shared_address(target + at), static_cast<const std::byte*>(source) + at,
                           at < 2 * columns);
}

// mma.sync's second operands for one step, from global or shared memory, beside weights with kRun values to a vector.
template <int kRun = 8>
struct TokenRows {
  const std::byte* first;  // the lane's own vector
  int columns;             // from that on; none if the lane has no token

  static __device__ __forceinline__ TokenRows of(const std::byte* rows, std::int64_t pitch, int tokens, int columns) {
    const int lane = gpu::lane_index();
    return {rows + (lane / 4 * pitch) + (2 * kRun * (lane % 4)), lane / 4 < tokens ? columns - (kRun * (lane % 4)) : 0};
  }

  __device__ __forceinline__ void load(std::uint32_t (&words)[8], int step) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int column = (step * kGemvStep) + ((kRun == 8 ? 32 : 8) * i);
      const uint4 vector = column < columns ? *reinterpret_cast<const uint4*>(first + (2 * column)) : uint4{};
      memcpy(&words[4 * i], &vector, sizeof(vector));
    }
  }
};

// A unit's rows of weights. In a stage, each strip has the first rows of its pairs, and then their second rows.
template <int kStrips>
class WeightRows {
 public:
  struct Step {
    uint4 vectors[kStrips][2][2];  // by half of the pair, and of the step

    __device__ __forceinline__ std::array<std::uint32_t, 4> operand(int strip, int slice) const {
      const uint4& first = vectors[strip][0][slice / 2];
      const uint4& second = vectors[strip][1][slice / 2];
      if (slice % 2 == 0) return {first.x, second.x, first.y, second.y};
      return {first.z, second.z, first.w, second.w};
    }
  };

  WeightRows() = default;

  // row(pair, half) gives each row's start.
  template <class Row>
  __device__ __forceinline__ WeightRows(int columns, Row row) : bytes_((2 * columns) - (16 * (gpu::lane_index() % 8))) {
#pragma unroll
    for (int i = 0; i < kCopies; ++i)
      rows_[i] = row((i / 4 * kStripPairs) + (4 * (i % 2)) + (gpu::lane_index() / 8), i / 2 % 2) +
                 (16 * (gpu::lane_index() % 8));
  }

  __device__ __forceinline__ void copy(std::uint32_t stage, int step, std::uint64_t policy) const {
    const int at = step * kLineBytes;
    const std::uint32_t target = stage + offset_of(gpu::lane_index() / 8, gpu::lane_index() % 8);
#pragma unroll
    for (int i = 0; i < kCopies; ++i)
      gpu::copy_vector_async(target + (4 * i * kLineBytes), rows_[i] + at, at < bytes_, policy);
  }

  __device__ __forceinline__ void prefetch(int step) const {
#pragma unroll
    for (const std::byte* row : rows_) gpu::prefetch_to_l2_if(step * kLineBytes < bytes_, row + (step * kLineBytes));
  }

  static __device__ __forceinline__ Step read(const std::byte* stage) {
    Step step;
#pragma unroll
    for (int i = 0; i < 4 * kStrips; ++i) {
      step.vectors[i / 4][i / 2 % 2][i % 2] =
          *reinterpret_cast<const uint4*>(stage + (i / 2 * kStripPairs * kLineBytes) +
                                          offset_of(gpu::lane_index() / 4, (4 * (i % 2)) + (gpu::lane_index() % 4)));
    }
    return step;
  }

 private:
  static constexpr int kLineBytes = 2 * kGemvStep;
  static constexpr int kCopies = 4 * kStrips;  // of four lines each

  static __device__ __forceinline__ int offset_of(int line, int vector) {
    return (line * kLineBytes) + (16 * (vector ^ (4 * (line % 2))));
  }

  const std::byte* rows_[kCopies];
  int bytes_;
};

// One strip in e4m3, whose line is two steps and one block. A stage ends with the scales of its two halves.
template <class T>
class Fp8Rows {
 public:
  static constexpr int kCodeBytes = 2 * kStripPairs * 2 * kGemvStep;
  static constexpr GemvTile kTile{.strips = 1, .stages = 4, .strip_bytes = (kCodeBytes + 16) / 2, .depth = 2};

  struct Step {
    WeightRows<1>::Step codes;
    float2 scales;

    __device__ __forceinline__ std::array<std::uint32_t, 4> operand(int /*strip*/, int slice) const {
      const auto widened = [&](int half) {
        return gpu::widen_e4m3<T>(__builtin_bit_cast(gpu::Vector, codes.vectors[0][half][slice / 4])[slice % 4]);
      };
      const auto [first, second] = std::array{widened(0), widened(1)};
      return {first[0], second[0], first[1], second[1]};
    }
  };

  Fp8Rows() = default;

  // `scales` are those of the half that is the lane's lowest bit.
  template <class Row>
  __device__ __forceinline__ Fp8Rows(int columns, Row row, const float* scales)
      : codes_(columns / 2, row), scales_(scales) {}

  __device__ __forceinline__ void copy(std::uint32_t stage, int step, std::uint64_t policy) const {
    codes_.copy(stage, step, policy);
    if (gpu::lane_index() < 2) gpu::copy_word_async(stage + kCodeBytes + (4 * gpu::lane_index()), scales_ + step);
  }

  __device__ __forceinline__ void prefetch(int step) const {
    codes_.prefetch(step);
    gpu::prefetch_to_l2_if(step == 0, scales_);
  }

  static __device__ __forceinline__ Step read(const std::byte* stage) {
    return {WeightRows<1>::read(stage), *reinterpret_cast<const float2*>(stage + kCodeBytes)};
  }

 private:
  WeightRows<1> codes_;
  const float* scales_;
};

}  // namespace ridgeline::gemm
