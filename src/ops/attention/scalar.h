// Attention row by row and without tensor cores: as steps, which run on any device.
#pragma once

#include <cfloat>
#include <cmath>

#include "ops/attention/problem.h"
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

  RIDGELINE_HOST_DEVICE bool is_zero() const {
    int other = 0;
    for_each([&](int i, int) { other |= values_[i] == 0 ? 0 : 1; });
    return lanes_.max(other) == 0;
  }

  // Multiplies the old values by `kept`.
  RIDGELINE_HOST_DEVICE void add(float weight, const RowOf& row, float kept = 1) {
    for_each([&](int i, int column) { values_[i] = (values_[i] * kept) + (weight * row.tensor.load(row.at(column))); });
  }

  RIDGELINE_HOST_DEVICE void store(const RowOf& row, float factor) const {
    for_each([&](int i, int column) { row.tensor.store(row.at(column), values_[i] * factor); });
  }

 private:
  static constexpr int kColumns = kMaxLatentDim / Lanes::kCount;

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

  // `kept` is what dropout multiplies the weight by.
  RIDGELINE_HOST_DEVICE void add(float score, const RowOf& value, float kept = 1) {
    const float rescale = score > peak_ ? expf(peak_ - score) : 1;
    peak_ = fmaxf(peak_, score);
    const float weight = expf(score - peak_);
    total_ = (total_ * rescale) + weight;
    sums_.add(weight * kept, value, rescale);
  }

  RIDGELINE_HOST_DEVICE void store(const RowOf& out, float factor) const {
    sums_.store(out, total_ == 0 ? 0 : factor / total_);
  }
  RIDGELINE_HOST_DEVICE float peak() const { return peak_; }
  RIDGELINE_HOST_DEVICE float total() const { return total_; }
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

// One query of one head. It must exist.
struct Query {
  const Problem& problem;
  Sequence sequence;
  int head;
  int index;

  RIDGELINE_HOST_DEVICE Query(const Problem& of, const HeadRow& place)
      : Query(of, of.sequence_at(place.sequence), place.head, place.row) {}
  RIDGELINE_HOST_DEVICE Query(const Problem& of, const Sequence& its_sequence, int its_head, int its_index)
      : problem(of), sequence(its_sequence), head(its_head), index(its_index) {}

  RIDGELINE_HOST_DEVICE int kv_head() const { return head / problem.group(); }
  RIDGELINE_HOST_DEVICE KeyRange seen() const { return sequence.mask.seen_by(index); }
  RIDGELINE_HOST_DEVICE HeadScore score() const {
    return {problem.score_of(head, kv_head()), problem.modifiers, sequence, head};
  }
  RIDGELINE_HOST_DEVICE RowOf own(const Heads& tensor) const {
    return {tensor, sequence.index, head, sequence.query_row + index};
  }
  RIDGELINE_HOST_DEVICE KeyPlace unpaged(int key) const { return {sequence.index, sequence.key_row + key}; }
  RIDGELINE_HOST_DEVICE RowOf row_at(const Heads& tensor, KeyPlace place) const {
    return {tensor, place.page, kv_head(), place.row};
  }

  // Over the first `v_dim` columns of the values. locate(key) gives a KeyPlace.
  template <class Lanes, class Locate>
  RIDGELINE_HOST_DEVICE WeightedSum<Lanes> attend(Lanes lanes, int v_dim, Locate locate) const {
    const OwnColumns q(lanes, problem.dim, own(problem.q));
    const HeadScore scores = score();
    WeightedSum sum(lanes, v_dim, problem.sinks.of_head(head, -INFINITY));
    for (auto [key, end] = seen(); key < end; ++key) {
      const KeyPlace place = locate(key);
      const float logit = scores.logit(q.dot(row_at(problem.k, place)), index, key).value;
      if (logit != -INFINITY) sum.add(logit, row_at(problem.v, place), scores.kept(index, key));
    }
    return sum;
  }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void write(Lanes lanes, const WeightedSum<Lanes>& sum) const {
    sum.store(own(problem.out), problem.scale_v.of_head(kv_head(), 1));
    if (problem.lse.data != nullptr && lanes.index == 0) problem.lse.store(own(problem.lse).start, sum.lse());
  }

  // A sink of NaN spoils both out and lse.
  template <class Lanes>
  RIDGELINE_HOST_DEVICE void spoil(Lanes lanes) const {
    write(lanes, WeightedSum(lanes, problem.v_dim, NAN));
  }
};

// Whether a packed sequence's keys fit its row of the page table, and the pages that its queries see exist.
template <class Lanes>
RIDGELINE_HOST_DEVICE bool has_its_pages(const Problem& problem, int index, Lanes lanes) {
  const Sequence sequence = problem.sequences.at(index);
  return sequence.mask.keys <= problem.pages.capacity &&
         problem.pages.holds_all(index, sequence.mask.seen_by_any(0, sequence.queries - 1), lanes);
}

struct ForwardRows {
  Problem problem;

  RIDGELINE_HOST_DEVICE std::int64_t items() const { return problem.query_rows(); }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    const HeadRow place(problem.sequences.query_blocks(1), item);
    if (place.rows <= 0) return;
    const Query query(problem, place);
    const Pages& pages = problem.pages;
    if (pages.present() && !has_its_pages(problem, place.sequence, lanes)) return;
    query.write(lanes, query.attend(lanes, problem.v_dim, [&](int key) {
      return pages.present() ? pages.locate(place.sequence, key) : query.unpaged(key);
    }));
  }
};

}  // namespace ridgeline::ops::attention
