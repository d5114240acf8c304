// The C++ type of each dtype, for host and device code alike.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cstdint>
#include <type_traits>

#include "ridgeline/dtype.h"
#include "runtime/portable.h"

namespace ridgeline {

// Calls visit(std::type_identity<T>{}) with the C++ type of `dtype`.
template <class Visitor>
decltype(auto) with_element_type(DType dtype, Visitor&& visit) {
  switch (dtype) {
    case DType::fp16:
      return visit(std::type_identity<__half>{});
    case DType::bf16:
      return visit(std::type_identity<__nv_bfloat16>{});
    case DType::fp32:
      return visit(std::type_identity<float>{});
    case DType::fp64:
      return visit(std::type_identity<double>{});
    case DType::e4m3:
      return visit(std::type_identity<__nv_fp8_e4m3>{});
    case DType::e5m2:
      return visit(std::type_identity<__nv_fp8_e5m2>{});
    case DType::int8:
      return visit(std::type_identity<std::int8_t>{});
    case DType::uint8:
      return visit(std::type_identity<std::uint8_t>{});
    default:
      return visit(std::type_identity<std::int32_t>{});
  }
}

// The same for fp16, bf16 or fp32.
template <class Visitor>
decltype(auto) with_float_type(DType dtype, Visitor&& visit) {
  if (dtype == DType::fp32) return visit(std::type_identity<float>{});
  return dtype == DType::fp16 ? visit(std::type_identity<__half>{}) : visit(std::type_identity<__nv_bfloat16>{});
}

RIDGELINE_HOST_DEVICE constexpr bool is_fp8(DType dtype) { return dtype == DType::e4m3 || dtype == DType::e5m2; }
RIDGELINE_HOST_DEVICE constexpr bool is_half(DType dtype) { return dtype == DType::fp16 || dtype == DType::bf16; }

// The dtypes of results, biases and weights, which load_float and store_float take.
RIDGELINE_HOST_DEVICE constexpr bool is_half_or_fp32(DType dtype) { return is_half(dtype) || dtype == DType::fp32; }

RIDGELINE_HOST_DEVICE float load_float(const void* data, DType dtype, std::int64_t index) {
  if (dtype == DType::fp32) return static_cast<const float*>(data)[index];
  if (dtype == DType::fp16) return __half2float(static_cast<const __half*>(data)[index]);
  return __bfloat162float(static_cast<const __nv_bfloat16*>(data)[index]);
}

RIDGELINE_HOST_DEVICE void store_float(void* data, DType dtype, std::int64_t index, float value) {
  if (dtype == DType::fp32) {
    static_cast<float*>(data)[index] = value;
  } else if (dtype == DType::fp16) {
    static_cast<__half*>(data)[index] = __float2half_rn(value);
  } else {
    static_cast<__nv_bfloat16*>(data)[index] = __float2bfloat16_rn(value);
  }
}

}  // namespace ridgeline
