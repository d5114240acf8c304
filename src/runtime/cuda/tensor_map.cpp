#include "runtime/cuda/tensor_map.h"

#include <cudaTypedefs.h>

#include <algorithm>

#include "ridgeline/error.h"
#include "runtime/cuda/check.h"
#include "runtime/text.h"

namespace ridgeline::gpu {
namespace {

constexpr std::int64_t kAlignment = 16;

std::int64_t stride_bytes(const MappedTensor& tensor, std::size_t outer) {
  return tensor.extents[outer + 1] > 1 ? tensor.outer_strides[outer] * tensor.element_bytes : kAlignment;
}

CUtensorMapDataType type_of(const MappedTensor& tensor) {
  if (tensor.summed_as == DType::fp16) return CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
  if (tensor.summed_as == DType::bf16) return CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
  if (tensor.element_bytes == 8) return CU_TENSOR_MAP_DATA_TYPE_FLOAT64;
  if (tensor.element_bytes == 4) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  return tensor.element_bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16;
}

CUtensorMapSwizzle swizzle_for(int line_bytes) {
  if (line_bytes == 32) return CU_TENSOR_MAP_SWIZZLE_32B;
  return line_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_128B;
}

// How much L2 fetches at a miss. A line that lies across two of its own would fetch too much.
CUtensorMapL2promotion promotion_for(const MappedTensor& tensor) {
  const std::int64_t starts = reinterpret_cast<std::intptr_t>(tensor.data) | stride_bytes(tensor, 0);
  if (tensor.is_streamed) return CU_TENSOR_MAP_L2_PROMOTION_NONE;
  return starts % 128 == 0 ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B : CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
}

}  // namespace

bool is_mappable(const MappedTensor& tensor) {
  constexpr std::int64_t kMaxStride = std::int64_t{1} << 40;
  constexpr std::int64_t kMaxExtent = (std::int64_t{1} << 31) - 1024;  // a box may start a little past the end
  if (reinterpret_cast<std::intptr_t>(tensor.data) % kAlignment != 0) return false;
  for (std::size_t i = 0; i < tensor.outer_strides.size(); ++i) {
    const std::int64_t stride = stride_bytes(tensor, i);
    if (stride <= 0 || stride >= kMaxStride || stride % kAlignment != 0) return false;
  }
  return std::ranges::all_of(tensor.extents, [](std::int64_t extent) { return extent > 0 && extent <= kMaxExtent; });
}

CUtensorMap swizzled_map(const MappedTensor& tensor, int lines, int line_bytes) {
  return swizzled_map(tensor, {lines, 1, 1}, line_bytes);
}

CUtensorMap swizzled_map(const MappedTensor& tensor, const std::array<int, 3>& lines, int line_bytes) {
  static const auto encode =
      reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(driver_function("cuTensorMapEncodeTiled"));
  std::array<cuuint64_t, 4> extents{};
  std::array<cuuint64_t, 3> strides{};
  for (std::size_t i = 0; i < extents.size(); ++i) extents[i] = static_cast<cuuint64_t>(tensor.extents[i]);
  for (std::size_t i = 0; i < strides.size(); ++i) strides[i] = static_cast<cuuint64_t>(stride_bytes(tensor, i));
  const std::array<cuuint32_t, 4> box{static_cast<cuuint32_t>(line_bytes / tensor.element_bytes),
                                      static_cast<cuuint32_t>(lines[0]), static_cast<cuuint32_t>(lines[1]),
                                      static_cast<cuuint32_t>(lines[2])};
  const std::array<cuuint32_t, 4> every_element{1, 1, 1, 1};

  CUtensorMap map;
  const CUresult status = encode(&map, type_of(tensor), extents.size(), const_cast<void*>(tensor.data), extents.data(),
                                 strides.data(), box.data(), every_element.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                                 swizzle_for(line_bytes), promotion_for(tensor), CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) fail<DeviceError>("encoding a tensor map failed with driver error ", status);
  return map;
}

}  // namespace ridgeline::gpu
