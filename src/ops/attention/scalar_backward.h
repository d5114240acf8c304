// The backward pass in the manner of scalar.h.
#pragma once

#include <vector>

#include "ops/attention/row_terms.h"
#include "ops/attention/scalar.h"

namespace ridgeline::ops::attention {

// A mask may add -1e9 to a whole row, whose lse then has no digits left for the total. Such a row is summed again,
// unless it has no gradient, as is usual for padding.
template <class Lanes>
RIDGELINE_HOST_DEVICE RowTerm recounted(const BackwardProblem& problem, const Query& query, RowTerm term, Lanes lanes) {
  constexpr float kLarge = 16384;
  if (!problem.modifiers.adds_mask() || !(fabsf(term.log2_total) > kLarge) || term.log2_total == INFINITY) return term;
  if (term.mean == 0 && OwnColumns(lanes, problem.v_dim, query.own(problem.dout)).is_zero()) return {};
  const WeightedSum sum = query.attend(lanes, 0, [&](int key) { return query.unpaged(key); });
  return {log2f(sum.total()), term.mean, sum.peak()};
}

// Of one weight, as dropout left it, and of its logit.
struct PairGradients {
  float weight;
  float dlogit;
  float dscore;  // before the soft cap

  RIDGELINE_HOST_DEVICE PairGradients(const HeadScore& score, const RowTerm& term, int query, int key, float dot,
                                      float dweight) {
    const HeadScore::Logit logit = score.logit(dot, query, key);
    const float whole = term.weight(logit.value);
    const float kept = score.kept(query, key);
    weight = whole * kept;
    dlogit = Score::gradient(whole, dweight * kept, term.mean);
    dscore = dlogit * logit.slope;
  }
};

// Writes dq and the terms, whose blocks are single rows.
struct QueryGradients {
  BackwardProblem problem;
  RowTerms terms;

  RIDGELINE_HOST_DEVICE std::int64_t items() const { return problem.heads * terms.rows_per_head; }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    const HeadRow place(problem.sequences.query_blocks(1), item);
    if (place.rows <= 0) return terms.set(item, {});
    const Query query(problem, place);
    const OwnColumns q(lanes, problem.dim, query.own(problem.q));
    const OwnColumns dout(lanes, problem.v_dim, query.own(problem.dout));
    const RowTerm term = recounted(problem, query,
                                   RowTerm::of(problem, place.sequence, place.head,
                                               query.sequence.query_row + place.row, dout.dot(query.own(problem.out))),
                                   lanes);
    terms.set(item, term);

    OwnColumns dq(lanes, problem.dim);
    const HeadScore score = query.score();
    for (auto [key, end] = query.seen(); key < end; ++key) {
      const RowOf k = query.row_at(problem.k, query.unpaged(key));
      const float dweight = dout.dot(query.row_at(problem.v, query.unpaged(key)));
      dq.add(PairGradients(score, term, place.row, key, q.dot(k), dweight).dscore, k);
    }
    dq.store(query.own(problem.dq), problem.score.gradient_scale());
  }
};

// Follows QueryGradients.
struct KeyGradients {
  BackwardProblem problem;
  RowTerms terms;

  RIDGELINE_HOST_DEVICE std::int64_t items() const {
    return std::int64_t{problem.kv_heads} * problem.sequences.key_blocks(1).count();
  }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    const HeadRow key(problem.sequences.key_blocks(1), item);
    if (key.rows <= 0) return;
    const Sequence sequence = problem.sequences.at(key.sequence);
    const auto own = [&](const Heads& tensor) {
      return RowOf(tensor, sequence.index, key.head, sequence.key_row + key.row);
    };
    const OwnColumns k(lanes, problem.dim, own(problem.k));
    const OwnColumns v(lanes, problem.v_dim, own(problem.v));

    OwnColumns dk(lanes, problem.dim);
    OwnColumns dv(lanes, problem.v_dim);
    const KeyRange seeing = sequence.mask.transposed(sequence.queries).seen_by(key.row);
    const int first_term = problem.sequences.query_blocks(1).first(sequence.index);
    for (int head = key.head * problem.group(); head < (key.head + 1) * problem.group(); ++head) {
      const HeadScore score(problem.score, problem.modifiers, sequence, head);
      for (int query = seeing.begin; query < seeing.end; ++query) {
        const RowOf q(problem.q, sequence.index, head, sequence.query_row + query);
        const RowOf dout(problem.dout, sequence.index, head, sequence.query_row + query);
        const RowTerm term = terms.at((head * terms.rows_per_head) + first_term + query);
        const PairGradients pair(score, term, query, key.row, k.dot(q), v.dot(dout));
        dv.add(pair.weight, dout);
        dk.add(pair.dscore, q);
      }
    }
    dk.store(own(problem.dk), problem.score.gradient_scale());
    dv.store(own(problem.dv), 1);
  }
};

// Follows any step that writes the terms. Here the lanes share a head's rows.
struct SinkGradients {
  BackwardProblem problem;
  RowTerms terms;

  RIDGELINE_HOST_DEVICE std::int64_t items() const { return problem.dsinks.data == nullptr ? 0 : problem.heads; }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t head, Lanes lanes) const {
    const float sink = problem.sinks.of_head(static_cast<int>(head), 0);
    double sum = 0;  // one lane may have millions of rows
    for (std::int64_t row = lanes.index; row < terms.rows_per_head; row += Lanes::kCount) {
      const RowTerm term = terms.at((head * terms.rows_per_head) + row);
      sum -= term.weight(sink) * term.mean;
    }
    const float gradient = lanes.sum(static_cast<float>(sum));
    if (lanes.index == 0) problem.dsinks.store(head * problem.dsinks.head_stride, gradient);
  }
};

// Follows QueryGradients. An item is a row of dmask.
struct MaskGradients {
  BackwardProblem problem;
  RowTerms terms;

  std::int64_t items() const {
    const MaskMatrices matrices(problem, problem.dmask);
    return problem.dmask.data == nullptr ? 0 : matrices.count() * problem.sequences.queries.length;
  }

  void operator()(std::int64_t item, OneLane lane) const {
    const MaskMatrices matrices(problem, problem.dmask);
    const int queries = problem.sequences.queries.length;
    const auto matrix = static_cast<int>(item / queries);
    const auto row = static_cast<int>(item % queries);
    std::vector<float> sums(problem.sequences.keys.length);
    matrices.for_each_sharer(problem, matrix, [&](int sequence, int head) {
      const Query query(problem, problem.sequences.at(sequence), head, row);
      const OwnColumns q(lane, problem.dim, query.own(problem.q));
      const OwnColumns dout(lane, problem.v_dim, query.own(problem.dout));
      const RowTerm term = terms.at(terms.index_of(problem.sequences.query_blocks(1), sequence, head, row));
      const HeadScore score = query.score();
      for (auto [key, end] = query.seen(); key < end; ++key) {
        const float dot = q.dot(query.row_at(problem.k, query.unpaged(key)));
        const float dweight = dout.dot(query.row_at(problem.v, query.unpaged(key)));
        sums[key] += PairGradients(score, term, row, key, dot, dweight).dlogit;
      }
    });
    const std::int64_t start = matrices.row_at(problem.dmask, matrix, row);
    for (int key = 0; key < std::ssize(sums); ++key)
      problem.dmask.store(start + (key * problem.dmask.column_stride), sums[key]);
  }
};

}  // namespace ridgeline::ops::attention
