// Decoding query by query and without tensor cores, as a step like those of ops/attention/scalar.h.
#pragma once

#include "ops/attention/decode/problem.h"
#include "ops/attention/scalar.h"

namespace ridgeline::ops::attention::decode {

struct DecodeRows {
  Problem problem;

  RIDGELINE_HOST_DEVICE std::int64_t items() const { return problem.query_rows(); }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    const HeadRow place(problem.sequences.query_blocks(1), item);
    const int length = problem.length_of(place.sequence);
    const int start = problem.start_of(place.sequence);
    const Query query(problem, problem.sequence_of(place.sequence, length), place.head, place.row);
    if (!problem.holds_length(length)) return query.spoil(lanes);
    const KeyRange read = problem.keys_read(length);
    if (problem.paged() && !problem.pages.holds_all(place.sequence, {start + read.begin, start + read.end}, lanes))
      return query.spoil(lanes);
    query.write(lanes, query.attend(lanes, problem.v_dim, [&](int key) {
      return problem.locate(key, place.sequence, start,
                            [&](int column) { return problem.pages.table.at(place.sequence, column); });
    }));
  }
};

}  // namespace ridgeline::ops::attention::decode
