#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "harness/workloads/guarded_tensor.h"

namespace ridgeline::workloads {

// Where each sequence's keys lie in a cache. Pages lie in shuffled order, and a contiguous cache counts as a page for
// each sequence.
class CacheMap {
 public:
  // The places in one sequence that must hold numbers.
  struct Used {
    std::int64_t begin;
    std::int64_t end;
  };

  CacheMap() = default;
  // page_size is zero for a contiguous cache. All sequences have the same first `shared_pages`.
  CacheMap(std::int64_t sequences, std::int64_t heads, std::int64_t capacity, std::int64_t page_size,
           std::int64_t shared_pages);

  const Dims& table_shape() const { return table_shape_; }
  Dims cache_shape(std::int64_t dim) const { return {page_count_, heads_, page_rows_, dim}; }

  // Whatever is not used becomes poison: NaN in the caches, and ids of no page in the table, which may be null.
  void lay_out(std::span<const Used> used, GuardedTensor* table, GuardedTensor& k, GuardedTensor& v);

  // Once it is laid out.
  std::int64_t row_of(std::int64_t sequence, std::int64_t head, std::int64_t place) const {
    return (((page_of(sequence, place / page_rows_) * heads_) + head) * page_rows_) + (place % page_rows_);
  }

 private:
  std::int64_t page_of(std::int64_t sequence, std::int64_t column) const;
  void write_table(std::span<const Used> used, GuardedTensor& table) const;
  void poison_unless(const std::vector<bool>& tokens_used, GuardedTensor& cache) const;

  Dims table_shape_;
  std::int64_t heads_ = 0;
  std::int64_t page_rows_ = 0;
  std::int64_t page_count_ = 0;
  std::int64_t shared_pages_ = 0;
  std::vector<std::int32_t> page_order_;
};

}  // namespace ridgeline::workloads
