// Tensor maps in which the rows past a sequence's end read as zeros, even where another sequence lies there.
#pragma once

#include <cuda.h>

#include "ops/attention/problem.h"
#include "ops/attention/sm90/pipeline_layout.h"

namespace ridgeline::ops::attention::sm90 {

// An empty tensor is never read, and counts as mappable.
bool is_mappable(const Heads& tensor, const Extents& extents, bool packed);

// Whether dense copies of the problem's tensors would be mappable.
bool fits_maps(const Problem& problem);

// Whether the cache can be read as it is, in boxes that each lie within a page.
bool are_pages_mappable(const Problem& problem);

// The coordinates of a sequence's first row in one head.
struct Origin {
  int row;
  int head;
  int batch;
};

// Packed rows have a map of kFar rows, which slides until its last row is the sequence's. Its "head" steps by 16 bytes,
// and so reaches the sequence's end in any head. Its "batch" is always kFar, with a stride that makes the 64-bit
// address wrap round to kFar rows before that. A base that lay so far back would do as well, but loads may fault on
// one.
struct Map {
  static constexpr int kFar = 1 << 30;

  Map() = default;
  Map(const Heads& tensor, const Extents& extents, bool packed, const PipelineLayout& pipeline);

  RIDGELINE_HOST_DEVICE Origin of_queries(const Sequence& sequence, int head) const {
    return of(sequence.index, head, sequence.query_row, sequence.queries);
  }
  RIDGELINE_HOST_DEVICE Origin of_keys(const Sequence& sequence, int kv_head) const {
    return of(sequence.index, kv_head, sequence.key_row, sequence.mask.keys);
  }

  // A paged cache is mapped as packed rows are. Only `count` rows from that place are read.
  RIDGELINE_HOST_DEVICE Origin of_page(KeyPlace place, int kv_head, int count) const {
    Origin origin = of(0, kv_head, place.row, count);
    origin.head += place.page * page_step_;
    return origin;
  }

  CUtensorMap descriptor = {};

 private:
  RIDGELINE_HOST_DEVICE Origin of(int index, int head, int begin, int count) const {
    if (row_step_ == 0) return {0, head, index};
    return {kFar - count, (head * head_step_) + ((begin + count) * row_step_), kFar};
  }

  // In units of 16 bytes, and only for packed rows.
  int head_step_ = 0;
  int row_step_ = 0;
  int page_step_ = 0;
};

}  // namespace ridgeline::ops::attention::sm90
