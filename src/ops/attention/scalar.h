// Attention row by row and without tensor cores: as steps, which run on any device.
#pragma once

#include <cfloat>
#include <cmath>

#include "ops/attention/row_terms.h"
#include "ops/steps.h"

namespace ridgeline::ops::attention {

struct RowOf {
  const Heads& tensor;
  std::int64_t start;

  RIDGELINE_HOST_DEVICE RowOf(const Heads& of, int batch, int head, int row)
      : tensor(of), start(of.offset(batch, head, row)) {}
  RIDGELINE_HOST_DEVICE std::int64_t at(int column) const { return start + (column * tensor.column_stride); }
};

// A lane's columns of a row, which start at zero.
template <class Lanes>
class OwnColumns {
 public:
  RIDGELINE_HOST_DEVICE OwnColumns(Lanes lanes, int dim) : lanes_(lanes), dim_(dim) {}
  RIDGELINE_HOST_DEVICE OwnColumns(Lanes lanes, int dim, const RowOf& row) : OwnColumns(lanes, dim) { add(1, row); }

  RIDGELINE_HOST_DEVICE float dot(const RowOf& row) const {
    float sum = 0;
    for_each([&](int i, int column) { sum += values_[i] * row.tensor.load(row.at(column)); });
    return lanes_.sum(sum);
  }

  // Multiplies the old values by `kept`.
  RIDGELINE_HOST_DEVICE void add(float weight, const RowOf& row, float kept = 1) {
    for_each([&](int i, int column) { values_[i] = (values_[i] * kept) + (weight * row.tensor.load(row.at(column))); });
  }

  RIDGELINE_HOST_DEVICE void store(const RowOf& row, float factor) const {
    for_each([&](int i, int column) { row.tensor.store(row.at(column), values_[i] * factor); });
  }

 private:
  static constexpr int kColumns = kMaxDim / Lanes::kCount;

  template <class Use>
  RIDGELINE_HOST_DEVICE void for_each(Use use) const {
    for (int i = 0; i < kColumns; ++i) {
      const int column = (i * Lanes::kCount) + lanes_.index;
      if (column >= dim_) break;
      use(i, column);
    }
  }

  Lanes lanes_;
  int dim_;
  float values_[kColumns] = {};
};

// One query's online softmax and weighted sum.
template <class Lanes>
class WeightedSum {
 public:
  // `sink` is -inf if there is none. The peak never is, since it would be subtracted from itself.
  RIDGELINE_HOST_DEVICE WeightedSum(Lanes lanes, int dim, float sink)
      : sums_(lanes, dim), peak_(fmaxf(sink, -FLT_MAX)), total_(expf(sink - peak_)) {}

  RIDGELINE_HOST_DEVICE void add(float score, const RowOf& value) {
    const float rescale = score > peak_ ? expf(peak_ - score) : 1;
    peak_ = fmaxf(peak_, score);
    const float weight = expf(score - peak_);
    total_ = (total_ * rescale) + weight;
    sums_.add(weight, value, rescale);
  }

  RIDGELINE_HOST_DEVICE void store(const RowOf& out, float factor) const {
    sums_.store(out, total_ == 0 ? 0 : factor / total_);
  }
  RIDGELINE_HOST_DEVICE float lse() const { return peak_ + logf(total_); }

 private:
  OwnColumns<Lanes> sums_;
  float peak_;
  float total_;
};

// An item of a step that has one for each head and each block of a single row.
struct HeadRow : Blocks::Place {
  int head;

  RIDGELINE_HOST_DEVICE HeadRow(const Blocks& blocks, std::int64_t item)
      : Place(blocks.locate(static_cast<int>(item % blocks.count()))), head(static_cast<int>(item / blocks.count())) {}
};

struct ForwardRows {
  Problem problem;

  RIDGELINE_HOST_DEVICE std::int64_t items() const { return problem.query_rows(); }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    const HeadRow query(problem.sequences.query_blocks(1), item);
    if (query.rows <= 0) return;
    const Sequence sequence = problem.sequences.at(query.sequence);
    const int kv_head = query.head / problem.group();
    const auto own = [&](const Heads& tensor) {
      return RowOf(tensor, sequence.index, query.head, sequence.query_row + query.row);
    };
    const OwnColumns q(lanes, problem.dim, own(problem.q));
    const Score score = problem.score_of(query.head, kv_head);

    WeightedSum sum(lanes, problem.dim, problem.sinks.of_head(query.head, -INFINITY));
    const KeyRange seen = sequence.mask.seen_by(query.row);
    for (int key = sequence.key_row + seen.begin; key < sequence.key_row + seen.end; ++key) {
      sum.add(score.logit(q.dot({problem.k, sequence.index, kv_head, key})), {problem.v, sequence.index, kv_head, key});
    }
    sum.store(own(problem.out), problem.scale_v.of_head(kv_head, 1));
    if (problem.lse.data != nullptr && lanes.index == 0) problem.lse.store(own(problem.lse).start, sum.lse());
  }
};

// Writes dq and the terms, whose blocks are single rows.
struct QueryGradients {
  BackwardProblem problem;
  RowTerms terms;

  RIDGELINE_HOST_DEVICE std::int64_t items() const { return problem.heads * terms.rows_per_head; }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    const HeadRow query(problem.sequences.query_blocks(1), item);
    if (query.rows <= 0) return terms.set(item, {});
    const Sequence sequence = problem.sequences.at(query.sequence);
    const int row = sequence.query_row + query.row;
    const auto own = [&](const Heads& tensor) { return RowOf(tensor, sequence.index, query.head, row); };
    const OwnColumns q(lanes, problem.dim, own(problem.q));
    const OwnColumns dout(lanes, problem.dim, own(problem.dout));
    const RowTerm term = RowTerm::of(problem, sequence.index, query.head, row, dout.dot(own(problem.out)));
    terms.set(item, term);

    OwnColumns dq(lanes, problem.dim);
    const int kv_head = query.head / problem.group();
    const KeyRange seen = sequence.mask.seen_by(query.row);
    for (int key = sequence.key_row + seen.begin; key < sequence.key_row + seen.end; ++key) {
      const RowOf k(problem.k, sequence.index, kv_head, key);
      const float dweight = dout.dot({problem.v, sequence.index, kv_head, key});
      dq.add(Score::gradient(term.weight(problem.score.logit(q.dot(k))), dweight, term.mean), k);
    }
    dq.store(own(problem.dq), problem.score.gradient_scale());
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
    const OwnColumns v(lanes, problem.dim, own(problem.v));

    OwnColumns dk(lanes, problem.dim);
    OwnColumns dv(lanes, problem.dim);
    const KeyRange seeing = sequence.mask.transposed(sequence.queries).seen_by(key.row);
    const int first_term = problem.sequences.query_blocks(1).first(sequence.index);
    for (int head = key.head * problem.group(); head < (key.head + 1) * problem.group(); ++head) {
      for (int query = seeing.begin; query < seeing.end; ++query) {
        const RowOf q(problem.q, sequence.index, head, sequence.query_row + query);
        const RowOf dout(problem.dout, sequence.index, head, sequence.query_row + query);
        const RowTerm term = terms.at((head * terms.rows_per_head) + first_term + query);
        const float weight = term.weight(problem.score.logit(k.dot(q)));
        dv.add(weight, dout);
        dk.add(Score::gradient(weight, v.dot(dout), term.mean), q);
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

}  // namespace ridgeline::ops::attention
