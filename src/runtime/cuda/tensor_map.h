#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>
#include <optional>

#include "ridgeline/dtype.h"

namespace ridgeline::gpu {

// Four dimensions, innermost first. The innermost is contiguous.
struct MappedTensor {
  const void* data;
  int element_bytes;  // 4 is fp32 that is rounded to tf32 as it loads
  std::array<std::int64_t, 4> extents;
  std::array<std::int64_t, 3> outer_strides;  // in elements; ignored where the extent is 1
  bool is_streamed = false;             // from DRAM and once, which runs fastest if L2 fetches only what is asked for
  std::optional<DType> summed_as = {};  // fp16 or bf16, if stores are to add to it
};

// Whether TMA can address the tensor: a base and positive strides in multiples of 16 bytes, and 31-bit extents.
bool is_mappable(const MappedTensor& tensor);

// A map whose box is `lines` lines of 32, 64 or 128 bytes, swizzled in shared memory.
CUtensorMap swizzled_map(const MappedTensor& tensor, int lines, int line_bytes = 128);
// The same, with lines along all three outer dimensions.
CUtensorMap swizzled_map(const MappedTensor& tensor, const std::array<int, 3>& lines, int line_bytes = 128);

}  // namespace ridgeline::gpu
