// The gate and its derivative, as passes of the sliced epilogue.
#pragma once

#include "kernel/epilogue/gate.h"
#include "kernel/reduce.cuh"
#include "ops/gated/sm90/parameters.h"
#include "ops/matmul/sm90/sliced_gemm.cuh"

namespace ridgeline::ops::gated {

using matmul::sm90::Cell;
using Pair = std::array<gpu::Vector, 2>;  // eight gates and their linear parts

template <class T, Kind kKind>
class GatePass {
 public:
  __device__ __forceinline__ explicit GatePass(const Parameters& parameters) : parameters_(parameters) {}

  __device__ __forceinline__ int columns() const { return parameters_.columns; }

 protected:
  static constexpr bool kInterleaved = kKind == Kind::interleaved;

  __device__ __forceinline__ float gated(float gate, float linear) const {
    return kKind == Kind::interleaved ? apply_gate(parameters_.swiglu, gate, linear) : silu(gate).value * linear;
  }

  static __device__ __forceinline__ float element(const gpu::Vector& vector, int i) {
    return gpu::unpack<T>(vector[i / 2], i % 2);
  }

  __device__ __forceinline__ std::int64_t row_start(int row) const { return std::int64_t{row} * columns(); }

  // The two vectors that hold a pair in memory.
  __device__ __forceinline__ std::array<T*, 2> pair_at(void* data, int row, int column) const {
    T* const first = static_cast<T*>(data) + (2 * row_start(row)) + (kInterleaved ? 2 * column : column);
    return {first, first + (kInterleaved ? 8 : columns())};
  }

  __device__ __forceinline__ void store_pair(void* data, Cell cell, const Pair& stored) const {
    const auto [first, second] = pair_at(data, cell.row, cell.column);
    gpu::store_vector_if(cell.exists, first, stored[0]);
    gpu::store_vector_if(cell.exists, second, stored[1]);
  }

  __device__ __forceinline__ void store_hidden(Cell cell, const gpu::Vector& vector) const {
    gpu::store_vector_if(cell.exists && parameters_.hidden != nullptr,
                         static_cast<T*>(parameters_.hidden) + row_start(cell.row) + cell.column, vector);
  }

  const Parameters& parameters_;
};

template <class T, Kind kKind>
class ForwardPass : public GatePass<T, kKind> {
 public:
  static constexpr int kLanes = kBoxRows / 8;
  static constexpr int kColumnsInOne = 2;
  static constexpr gpu::Major kMajor = gpu::Major::k;
  using GatePass<T, kKind>::GatePass;

  __device__ __forceinline__ bool has_bias() const {
    return kKind != Kind::dense && parameters_.biases[0].data != nullptr;
  }

  __device__ __forceinline__ float bias(const gemm::WorkTile& tile, int column) const {
    const matmul::Matrix& bias = parameters_.biases[column / kBoxRows % 2];
    const int own = min((column / (2 * kBoxRows) * kBoxRows) + (column % kBoxRows), this->columns() - 1);
    return load_float(bias.data, bias.dtype, bias.offset({tile.outer_batch, 0}, 0, own));
  }

  static __device__ __forceinline__ void prefetch(Cell /*cell*/) {}
  static __device__ __forceinline__ void fetch(Cell /*cell*/) {}

  __device__ __forceinline__ void finish(Cell cell, const Pair& pair) const {
    Pair stored = pair;
    if constexpr (kKind == Kind::interleaved) {
#pragma unroll
      for (int i = 0; i < 8; ++i)
        stored[i / 4][i % 4] = __byte_perm(pair[0][i / 2], pair[1][i / 2], i % 2 == 0 ? 0x5410 : 0x7632);
    }
    if (parameters_.both != nullptr) this->store_pair(parameters_.both, cell, stored);
    this->store_hidden(
        cell, gpu::pack_vector<T>([&](int i) { return this->gated(element(pair[0], i), element(pair[1], i)); }));
  }

 private:
  using GatePass<T, kKind>::element;
  using GatePass<T, kKind>::parameters_;
};

template <class T, Kind kKind>
class BackwardPass : public GatePass<T, kKind> {
 public:
  static constexpr int kLanes = kColumnsOfAPart / 8;
  static constexpr int kColumnsInOne = 1;
  static constexpr gpu::Major kMajor = gpu::Major::mn;
  using GatePass<T, kKind>::GatePass;

  static __device__ __forceinline__ bool has_bias() { return false; }
  static __device__ __forceinline__ float bias(const gemm::WorkTile& /*tile*/, int /*column*/) { return 0; }

  // Half of the lanes ask for each of the pair's vectors. A miss fetches their neighbours too.
  __device__ __forceinline__ void prefetch(Cell cell) const {
    const auto [first, second] = this->pair_at(parameters_.both, cell.row, cell.column);
    gpu::prefetch_to_l2_if(cell.exists, cell.column % 16 == 0 ? first : second);
  }

  __device__ __forceinline__ void fetch(Cell cell) {
    const auto [first, second] = this->pair_at(parameters_.both, cell.row, cell.column);
    stored_ = {};  // or the last ones would keep their registers until now
    gpu::load_vector_if(cell.exists, stored_[0], first);
    gpu::load_vector_if(cell.exists, stored_[1], second);
    factor_ = 0;
    if constexpr (kKind != Kind::dense) gpu::load_element_if(cell.exists, factor_, parameters_.factors + cell.row);
  }

  __device__ __forceinline__ void finish(Cell cell, const std::array<gpu::Vector, 1>& dhidden) const {
    const float factor = kKind == Kind::dense ? 1 : __uint_as_float(factor_);
    Pair pair;
    gpu::Vector weighted;
    float product = 0;
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      float gates[2], linears[2], hidden[2];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const float slope = element(dhidden[0], (2 * word) + i);
        gates[i] = stored((2 * word) + i, 0);
        linears[i] = stored((2 * word) + i, 1);
        hidden[i] = this->gated(gates[i], linears[i]);
        product += hidden[i] * slope;
        differentiate(gates[i], linears[i], factor * slope);
      }
      if constexpr (kKind == Kind::interleaved) {
        pair[word / 2][2 * (word % 2)] = gpu::pack_word<T>(gates[0], linears[0]);
        pair[word / 2][(2 * (word % 2)) + 1] = gpu::pack_word<T>(gates[1], linears[1]);
      } else {
        pair[0][word] = gpu::pack_word<T>(gates[0], gates[1]);
        pair[1][word] = gpu::pack_word<T>(linears[0], linears[1]);
      }
      weighted[word] = gpu::pack_word<T>(factor * hidden[0], factor * hidden[1]);
    }
    if constexpr (kKind != Kind::dense) {
      product = gpu::Sums<1>{cell.exists ? product : 0}.over_lanes(kLanes).values[0];
      const std::int64_t part = cell.column / kColumnsOfAPart;
      gpu::store_element_if(cell.exists && cell.column % kColumnsOfAPart == 0,
                            parameters_.dfactors + (part * parameters_.dense.m) + cell.row, __float_as_uint(product));
    }
    this->store_pair(parameters_.dboth, cell, pair);
    this->store_hidden(cell, weighted);
  }

 private:
  using GatePass<T, kKind>::element;
  using GatePass<T, kKind>::parameters_;

  __device__ __forceinline__ float stored(int i, int half) const {
    return kKind == Kind::interleaved ? element(stored_[i / 4], (2 * (i % 4)) + half) : element(stored_[half], i);
  }

  __device__ __forceinline__ void differentiate(float& gate, float& linear, float factor) const {
    if constexpr (kKind == Kind::interleaved) return differentiate_gate(parameters_.swiglu, gate, linear, factor);
    const Activated activated = silu(gate);
    gate = factor * linear * activated.slope;
    linear = factor * activated.value;
  }

  Pair stored_{};
  std::uint32_t factor_ = 0;
};

}  // namespace ridgeline::ops::gated
