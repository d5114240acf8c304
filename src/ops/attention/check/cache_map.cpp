#include "ops/attention/check/cache_map.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <limits>
#include <numeric>

namespace ridgeline::workloads {

CacheMap::CacheMap(std::int64_t sequences, std::int64_t heads, std::int64_t capacity, std::int64_t page_size,
                   std::int64_t shared_pages)
    : table_shape_{sequences, page_size > 0 ? ((capacity - 1) / page_size) + 1 : 1},
      heads_(heads),
      page_rows_(page_size > 0 ? page_size : capacity),
      // A tensor refuses sizes that overflow.
      page_count_(GuardedTensor({"pages", DType::int32, table_shape_}).element_count()),
      shared_pages_(page_size > 0 ? shared_pages : 0) {}

std::int64_t CacheMap::page_of(std::int64_t sequence, std::int64_t column) const {
  return page_order_[static_cast<std::size_t>((column < shared_pages_ ? 0 : sequence * table_shape_[1]) + column)];
}

void CacheMap::lay_out(std::span<const Used> used, GuardedTensor* table, GuardedTensor& k, GuardedTensor& v) {
  page_order_.resize(static_cast<std::size_t>(page_count_));
  std::iota(page_order_.begin(), page_order_.end(), 0);
  if (table != nullptr) {
    std::ranges::sort(page_order_, {}, [](std::int32_t page) { return scramble(static_cast<std::uint64_t>(page)); });
    write_table(used, *table);
  }

  std::vector<bool> tokens_used(static_cast<std::size_t>(page_count_ * page_rows_));
  for (std::int64_t sequence = 0; const auto [begin, end] : used) {
    for (std::int64_t place = begin; place < end; ++place) {
      const std::int64_t page = page_of(sequence, place / page_rows_);
      tokens_used[static_cast<std::size_t>((page * page_rows_) + (place % page_rows_))] = true;
    }
    ++sequence;
  }
  if (std::ranges::all_of(tokens_used, std::identity{})) return;
  poison_unless(tokens_used, k);
  poison_unless(tokens_used, v);
}

void CacheMap::write_table(std::span<const Used> used, GuardedTensor& table) const {
  using Limits = std::numeric_limits<std::int32_t>;
  const std::array<std::int64_t, 4> bad_ids{-1, page_count_, Limits::max(), Limits::min()};
  auto* const ids = table.host_data<std::int32_t>();
  for (std::int64_t sequence = 0; const auto [begin, end] : used) {
    for (std::int64_t column = 0; column < table_shape_[1]; ++column) {
      const bool needed = std::max(begin, column * page_rows_) < std::min(end, (column + 1) * page_rows_);
      const std::int64_t id = needed ? page_of(sequence, column) : bad_ids.at((sequence + column) % bad_ids.size());
      ids[(sequence * table.strides()[0]) + (column * table.strides()[1])] = static_cast<std::int32_t>(id);
    }
    ++sequence;
  }
  table.upload();
}

void CacheMap::poison_unless(const std::vector<bool>& tokens_used, GuardedTensor& cache) const {
  constexpr int kNanByte = 0xFF;  // in every dtype of a cache
  const std::int64_t size = size_of(cache.dtype());
  const Dims& strides = cache.strides();
  auto* const bytes = cache.host_data<std::byte>();
  for (std::int64_t row = 0; row < cache.rows(); ++row) {
    const std::int64_t page = row / page_rows_ / heads_;
    if (tokens_used[static_cast<std::size_t>((page * page_rows_) + (row % page_rows_))]) continue;
    const std::int64_t first =
        (page * strides[0]) + (row / page_rows_ % heads_ * strides[1]) + (row % page_rows_ * strides[2]);
    for (std::int64_t column = 0; column < cache.columns(); ++column)
      std::memset(bytes + ((first + (column * strides[3])) * size), kNanByte, static_cast<std::size_t>(size));
  }
  cache.upload();
}

}  // namespace ridgeline::workloads
