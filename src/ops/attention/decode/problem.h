// A validated call of attention_decode, as its kernels see it.
#pragma once

#include <cstdint>

#include "ops/attention/problem.h"
#include "ridgeline/attention_decode.h"
#include "runtime/divisor.h"

namespace ridgeline::ops::attention::decode {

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

// A contiguous cache counts as a page for each sequence.
struct KeyPlace {
  int page;
  int row;
};

// The base describes sequences that are full. In a paged cache, the batch stride of k and v steps over pages.
struct Problem : attention::Problem {
  IndexTable lengths = {};
  IndexTable starts = {};
  IndexTable pages = {};
  int page_count = 0;
  Divisor page_size = {};

  RIDGELINE_HOST_DEVICE int batch() const { return sequences.count; }
  RIDGELINE_HOST_DEVICE int queries() const { return sequences.queries.length; }
  RIDGELINE_HOST_DEVICE int capacity() const { return sequences.keys.length; }
  RIDGELINE_HOST_DEVICE bool paged() const { return pages.data != nullptr; }

  RIDGELINE_HOST_DEVICE int start_of(int sequence) const { return starts.data == nullptr ? 0 : starts.at(sequence); }

  // -1 if the sequence does not fit after its start.
  RIDGELINE_HOST_DEVICE int length_of(int sequence) const {
    const int length = lengths.at(sequence);
    const int start = start_of(sequence);
    return start >= 0 && length <= capacity() - start ? length : -1;
  }

  RIDGELINE_HOST_DEVICE bool holds_length(int length) const { return length >= 0 && length <= capacity(); }
  RIDGELINE_HOST_DEVICE bool holds_page(int page) const { return page >= 0 && page < page_count; }

  // A length that the cache does not hold counts as zero.
  RIDGELINE_HOST_DEVICE Mask mask_of(int length) const {
    return Mask::causal(queries(), holds_length(length) ? length : 0, sequences.window);
  }
  RIDGELINE_HOST_DEVICE KeyRange keys_read(int length) const { return mask_of(length).seen_by_any(0, queries() - 1); }

  // The key's column in the page table.
  RIDGELINE_HOST_DEVICE int page_index(int key) const { return page_size.divide(key).quotient; }

  // look_up(column) reads the sequence's row of the page table.
  template <class LookUp>
  RIDGELINE_HOST_DEVICE KeyPlace locate(int key, int sequence, int start, LookUp look_up) const {
    if (!paged()) return {sequence, start + key};
    const Divisor::Result place = page_size.divide(key);
    return {look_up(place.quotient), place.remainder};
  }
};

// Throws InvalidArgument if the shapes, dtypes or options do not fit together. Does not look at memory.
Problem lower(const TensorView& out, const TensorView& q, const TensorView& k_cache, const TensorView& v_cache,
              const TensorView& lengths, const AttentionDecodeOptions& options);

}  // namespace ridgeline::ops::attention::decode
