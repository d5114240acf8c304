// Where each sequence's rows are, in a batch of equal lengths or packed end to end.
#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/attention/mask.h"

namespace ridgeline::ops::attention {

// The queries, or the keys, of every sequence.
struct Rows {
  int length = 0;                // of each sequence, or of all together if they are packed
  const int* offsets = nullptr;  // if they are packed

  RIDGELINE_HOST_DEVICE bool packed() const { return offsets != nullptr; }
  RIDGELINE_HOST_DEVICE int begin(int sequence) const { return packed() ? offsets[sequence] : 0; }
  RIDGELINE_HOST_DEVICE int count(int sequence) const {
    return packed() ? offsets[sequence + 1] - offsets[sequence] : length;
  }
};

// A packed tensor has a batch stride of zero, so a query of either kind is at [index, head, query_row + query].
struct Sequence {
  int index;
  int query_row;
  int key_row;
  int queries;
  Mask mask;

  RIDGELINE_HOST_DEVICE int own_key() const { return mask.keys - queries; }  // the first query's
};

// Numbers the blocks of `size` rows, such that each sequence starts a block of its own. Packed sequences need no prefix
// sum for that, at the price of some numbers that stand for no rows.
struct Blocks {
  struct Place {
    int sequence;
    int row;   // the block's first, in its sequence
    int rows;  // from there to the sequence's end; not positive for a number without rows
  };

  Rows rows;
  int sequences = 0;
  int size = 1;

  RIDGELINE_HOST_DEVICE int count() const {
    return rows.packed() && sequences > 0 ? (rows.length / size) + sequences : sequences * ceil_div(rows.length, size);
  }

  RIDGELINE_HOST_DEVICE int first(int sequence) const {
    return rows.packed() ? (rows.begin(sequence) / size) + sequence : sequence * ceil_div(rows.length, size);
  }

  RIDGELINE_HOST_DEVICE int sequence_of(int block) const {
    if (!rows.packed()) return block / first(1);
    int low = 0;
    for (int high = sequences; high - low > 1;) {
      const int middle = (low + high) / 2;
      if (first(middle) <= block) {
        low = middle;
      } else {
        high = middle;
      }
    }
    return low;
  }

  RIDGELINE_HOST_DEVICE Place locate(int block) const {
    const int sequence = sequence_of(block);
    const int row = (block - first(sequence)) * size;
    return {sequence, row, row < 0 ? 0 : rows.count(sequence) - row};
  }
};

struct Sequences {
  int count = 0;
  Rows queries = {};
  Rows keys = {};
  int left = kMaxLength;  // as in Mask::band
  int right = kMaxLength;

  RIDGELINE_HOST_DEVICE bool packed() const { return queries.packed(); }
  RIDGELINE_HOST_DEVICE bool is_banded() const { return left < kMaxLength || right < kMaxLength; }
  RIDGELINE_HOST_DEVICE int window() const { return std::min(left + 1 + right, int{kMaxLength}); }
  RIDGELINE_HOST_DEVICE Blocks query_blocks(int size) const { return {queries, count, size}; }
  RIDGELINE_HOST_DEVICE Blocks key_blocks(int size) const { return {keys, count, size}; }

  RIDGELINE_HOST_DEVICE Sequence at(int index) const {
    const int own_queries = queries.count(index);
    return {index, queries.begin(index), keys.begin(index), own_queries,
            Mask::band(own_queries, keys.count(index), left, right)};
  }
};

}  // namespace ridgeline::ops::attention
