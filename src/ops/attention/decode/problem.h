// A validated call of attention_decode, as its kernels see it.
#pragma once

#include <cstdint>

#include "ops/attention/problem.h"
#include "ridgeline/attention_decode.h"

namespace ridgeline::ops::attention::decode {

// The base describes sequences that are full.
struct Problem : attention::Problem {
  IndexTable lengths = {};
  IndexTable starts = {};

  RIDGELINE_HOST_DEVICE int batch() const { return sequences.count; }
  RIDGELINE_HOST_DEVICE int queries() const { return sequences.queries.length; }
  RIDGELINE_HOST_DEVICE int capacity() const { return sequences.keys.length; }
  RIDGELINE_HOST_DEVICE bool paged() const { return pages.present(); }

  // Whether the values are the first columns of the keys.
  bool is_latent() const {
    return v.data == k.data && v_dim <= dim && v.batch_stride == k.batch_stride && v.head_stride == k.head_stride &&
           v.row_stride == k.row_stride && v.column_stride == k.column_stride;
  }

  RIDGELINE_HOST_DEVICE int start_of(int sequence) const { return starts.data == nullptr ? 0 : starts.at(sequence); }

  // -1 if the sequence does not fit after its start.
  RIDGELINE_HOST_DEVICE int length_of(int sequence) const {
    const int length = lengths.at(sequence);
    const int start = start_of(sequence);
    return start >= 0 && length <= capacity() - start ? length : -1;
  }

  RIDGELINE_HOST_DEVICE bool holds_length(int length) const { return length >= 0 && length <= capacity(); }

  // A length that the cache does not hold counts as zero.
  RIDGELINE_HOST_DEVICE Mask mask_of(int length) const {
    return Mask::band(queries(), holds_length(length) ? length : 0, sequences.left, sequences.right);
  }
  RIDGELINE_HOST_DEVICE Sequence sequence_of(int index, int length) const {
    return {index, 0, 0, queries(), mask_of(length)};
  }
  RIDGELINE_HOST_DEVICE KeyRange keys_read(int length) const { return mask_of(length).seen_by_any(0, queries() - 1); }

  // look_up(column) reads the sequence's row of the page table.
  template <class LookUp>
  RIDGELINE_HOST_DEVICE KeyPlace locate(int key, int sequence, int start, LookUp look_up) const {
    if (!paged()) return {sequence, start + key};
    const Divisor::Result place = pages.size.divide(start + key);
    return {look_up(place.quotient), place.remainder};
  }
};

// Throws InvalidArgument if the shapes, dtypes or options do not fit together. Does not look at memory.
Problem lower(const TensorView& out, const TensorView& q, const TensorView& k_cache, const TensorView& v_cache,
              const TensorView& lengths, const AttentionDecodeOptions& options);

}  // namespace ridgeline::ops::attention::decode
