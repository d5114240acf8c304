#include "ops/attention/sm90/maps.h"

#include <algorithm>

#include "runtime/cuda/tensor_map.h"

namespace ridgeline::ops::attention::sm90 {
namespace {

constexpr std::int64_t kUnitBytes = 16;
constexpr std::int64_t kWrapBytes = std::int64_t{1} << 34;  // times Map::kFar, this is 2^64

// Other dims have been padded.
int columns_of(const Extents& extents) { return round_up(extents.dim, kVectorColumns); }

// Any stride would do for a lone row.
std::int64_t packed_row_stride(const Heads& tensor) {
  return std::max(tensor.row_stride, kUnitBytes / size_of(tensor.dtype));
}

gpu::MappedTensor dense(const Heads& tensor, const Extents& extents) {
  return {.data = tensor.data,
          .element_bytes = size_of(tensor.dtype),
          .extents = {columns_of(extents), extents.length, extents.heads, extents.batch},
          .outer_strides = {tensor.row_stride, tensor.head_stride, tensor.batch_stride}};
}

gpu::MappedTensor sliding(const Heads& tensor, const Extents& extents) {
  const int size = size_of(tensor.dtype);
  const std::int64_t row = packed_row_stride(tensor);
  const std::int64_t farthest_end =
      ((extents.batch - 1) * tensor.batch_stride) + ((extents.heads - 1) * tensor.head_stride) + (extents.length * row);
  return {.data = tensor.data,
          .element_bytes = size,
          .extents = {columns_of(extents), Map::kFar, (farthest_end / (kUnitBytes / size)) + 1, Map::kFar + 1},
          .outer_strides = {row, kUnitBytes / size, (kWrapBytes / size) - row}};
}

}  // namespace

bool is_mappable(const Heads& tensor, const Extents& extents, bool packed) {
  if (extents.batch == 0 || extents.length == 0) return true;
  return tensor.column_stride == 1 && gpu::is_mappable(dense(tensor, extents)) &&
         (!packed || gpu::is_mappable(sliding(tensor, extents)));
}

bool fits_maps(const Problem& problem) {
  const auto fits = [](const Extents& extents) {
    const std::int64_t row = round_up(extents.dim, 16);
    return is_mappable({nullptr, 0, row * extents.length, row, 1, DType::fp16}, extents, /*packed=*/true);
  };
  if (!problem.sequences.packed()) return true;
  return fits(problem.q_extents()) && fits(problem.out_extents()) &&
         (problem.pages.present() || (fits(problem.k_extents()) && fits(problem.v_extents())));
}

bool are_pages_mappable(const Problem& problem) {
  const auto fits = [&](const Heads& cache, const Extents& extents) {
    return cache.dtype == problem.out.dtype && extents.dim % kVectorColumns == 0 &&
           is_mappable(cache, extents, /*packed=*/true);
  };
  return problem.pages.count > 0 && problem.pages.size.value() % kSwizzledLines == 0 &&
         fits(problem.k, problem.k_extents()) && fits(problem.v, problem.v_extents());
}

Map::Map(const Heads& tensor, const Extents& extents, bool packed, const PipelineLayout& pipeline)
    : descriptor(gpu::swizzled_map(packed ? sliding(tensor, extents) : dense(tensor, extents), pipeline.lines,
                                   pipeline.line_bytes)) {
  if (!packed) return;
  const std::int64_t unit = kUnitBytes / size_of(tensor.dtype);
  head_step_ = static_cast<int>(tensor.head_stride / unit);
  page_step_ = static_cast<int>(tensor.batch_stride / unit);
  row_step_ = static_cast<int>(packed_row_stride(tensor) / unit);
}

}  // namespace ridgeline::ops::attention::sm90
