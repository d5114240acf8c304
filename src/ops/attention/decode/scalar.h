// Decoding query by query and without tensor cores, as a step like those of ops/attention/scalar.h.
#pragma once

#include <cmath>

#include "ops/attention/decode/problem.h"
#include "ops/attention/scalar.h"

namespace ridgeline::ops::attention::decode {

struct DecodeRows {
  Problem problem;

  RIDGELINE_HOST_DEVICE std::int64_t items() const { return problem.query_rows(); }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    const HeadRow query(problem.sequences.query_blocks(1), item);
    const int kv_head = query.head / problem.group();
    const auto own = [&](const Heads& tensor) { return RowOf(tensor, query.sequence, query.head, query.row); };
    const OwnColumns q(lanes, problem.dim, own(problem.q));
    const int length = problem.length_of(query.sequence);
    const int start = problem.start_of(query.sequence);
    const bool readable = can_read(query.sequence, length);

    // A sink of NaN spoils both out and lse.
    WeightedSum sum(lanes, problem.dim, readable ? problem.sinks.of_head(query.head, -INFINITY) : NAN);
    const KeyRange seen = problem.mask_of(readable ? length : 0).seen_by(query.row);
    for (int key = seen.begin; key < seen.end; ++key) {
      const auto [page, row] = problem.locate(key, query.sequence, start,
                                              [&](int index) { return problem.pages.at(query.sequence, index); });
      sum.add(problem.score.logit(q.dot({problem.k, page, kv_head, row})), {problem.v, page, kv_head, row});
    }
    sum.store(own(problem.out), 1);
    if (problem.lse.data != nullptr && lanes.index == 0) problem.lse.store(own(problem.lse).start, sum.lse());
  }

  RIDGELINE_HOST_DEVICE bool can_read(int sequence, int length) const {
    if (!problem.holds_length(length)) return false;
    if (!problem.paged() || length == 0) return true;
    for (int i = problem.page_index(problem.keys_read(length).begin); i <= problem.page_index(length - 1); ++i) {
      if (!problem.holds_page(problem.pages.at(sequence, i))) return false;
    }
    return true;
  }
};

}  // namespace ridgeline::ops::attention::decode
