// Between DLPack's description of a tensor and Ridgeline's.
#pragma once

#include <nanobind/nanobind.h>
#include <tvm_ffi/include/dlpack/dlpack.h>

#include <array>
#include <cstdint>
#include <utility>

#include "ridgeline/context.h"
#include "ridgeline/dtype.h"

namespace ridgeline::python {

namespace nb = nanobind;

constexpr bool is_same(DLDataType x, DLDataType y) {
  return x.code == y.code && x.bits == y.bits && x.lanes == y.lanes;
}

inline constexpr std::array kDLPackTypes{std::pair{DType::fp16, DLDataType{kDLFloat, 16, 1}},
                                         std::pair{DType::bf16, DLDataType{kDLBfloat, 16, 1}},
                                         std::pair{DType::fp32, DLDataType{kDLFloat, 32, 1}},
                                         std::pair{DType::fp64, DLDataType{kDLFloat, 64, 1}},
                                         std::pair{DType::e4m3, DLDataType{kDLFloat8_e4m3fn, 8, 1}},
                                         std::pair{DType::e5m2, DLDataType{kDLFloat8_e5m2, 8, 1}},
                                         std::pair{DType::int8, DLDataType{kDLInt, 8, 1}},
                                         std::pair{DType::int32, DLDataType{kDLInt, 32, 1}},
                                         std::pair{DType::uint8, DLDataType{kDLUInt, 8, 1}}};

constexpr DLDevice dlpack_device(Device device) {
  return {device.kind == Device::Kind::cuda ? kDLCUDA : kDLCPU, device.index};
}

}  // namespace ridgeline::python
