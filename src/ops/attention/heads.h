// A tensor of attention, as its kernels see it.
#pragma once

#include <cstdint>

#include "ridgeline/tensor.h"
#include "runtime/elements.h"

namespace ridgeline::ops::attention {

constexpr int kMaxDim = 256;
constexpr int kMaxLatentDim = 576;  // these two only in decoding
constexpr int kMaxLatentValueDim = 512;
constexpr int kVectorColumns = 8;  // in 16 bits

// [batch, heads, length, dim], with zero strides for the dimensions that a tensor lacks. Null if it is absent.
struct Heads {
  void* data = nullptr;
  std::int64_t batch_stride = 0;
  std::int64_t head_stride = 0;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
  DType dtype = DType::fp32;

  RIDGELINE_HOST_DEVICE std::int64_t offset(int batch, int head, int row) const {
    return (batch * batch_stride) + (head * head_stride) + (row * row_stride);
  }

  // Whether each row is made of aligned vectors of that many bytes, a power of two.
  bool has_vectors_of(int bytes) const {
    const std::int64_t strides = (batch_stride | head_stride | row_stride) * size_of(dtype);
    return column_stride == 1 && (reinterpret_cast<std::intptr_t>(data) | strides) % bytes == 0;
  }

  RIDGELINE_HOST_DEVICE float load(std::int64_t at) const {
    if (dtype == DType::e4m3) return static_cast<float>(static_cast<const __nv_fp8_e4m3*>(data)[at]);
    if (dtype == DType::e5m2) return static_cast<float>(static_cast<const __nv_fp8_e5m2*>(data)[at]);
    return load_float(data, dtype, at);
  }

  RIDGELINE_HOST_DEVICE void store(std::int64_t at, float value) const { store_float(data, dtype, at, value); }

  // For sinks and scales.
  RIDGELINE_HOST_DEVICE float of_head(int head, float if_absent) const {
    return data == nullptr ? if_absent : load_float(data, dtype, head * head_stride);
  }
};

struct Extents {
  int batch;
  int heads;
  int length;
  int dim;
};

}  // namespace ridgeline::ops::attention
