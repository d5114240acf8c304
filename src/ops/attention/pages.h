// The page table of a paged cache.
#pragma once

#include <cstdint>

#include "ops/attention/mask.h"
#include "runtime/divisor.h"

namespace ridgeline::ops::attention {

// An int32 tensor with a row for each sequence. Nothing has checked its values.
struct IndexTable {
  const std::int32_t* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;

  RIDGELINE_HOST_DEVICE int at(int sequence, int column = 0) const {
    const std::int32_t* const entry = data + (sequence * row_stride) + (column * column_stride);
#ifdef __CUDA_ARCH__
    return __ldcg(entry);  // an early look must leave no stale copy in L1
#else
    return *entry;
#endif
  }
};

// A cache that is not paged counts as a page for each sequence.
struct KeyPlace {
  int page;
  int row;
};

// The batch stride of k and v steps over pages.
struct Pages {
  IndexTable table = {};
  int count = 0;
  int capacity = -1;  // of a sequence, in keys; negative if the cache is not paged
  Divisor size = {};

  RIDGELINE_HOST_DEVICE bool present() const { return capacity >= 0; }
  RIDGELINE_HOST_DEVICE bool holds(int page) const { return page >= 0 && page < count; }
  RIDGELINE_HOST_DEVICE int column_of(int key) const { return size.divide(key).quotient; }

  // For a key within the capacity. The page may not exist.
  RIDGELINE_HOST_DEVICE KeyPlace locate(int sequence, int key) const {
    const auto [column, row] = size.divide(key);
    return {table.at(sequence, column), row};
  }

  // Whether the pages of those keys exist. The lanes are a step's.
  template <class Lanes>
  RIDGELINE_HOST_DEVICE bool holds_all(int sequence, const KeyRange& keys, Lanes lanes) const {
    int missing = 0;
    const int end = keys.end > keys.begin ? column_of(keys.end - 1) + 1 : 0;
    for (int i = column_of(keys.begin) + lanes.index; i < end; i += Lanes::kCount)
      missing |= holds(table.at(sequence, i)) ? 0 : 1;
    return lanes.max(missing) == 0;
  }
};

}  // namespace ridgeline::ops::attention
