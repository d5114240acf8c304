// Runs the formulas on the host, as a stream's two passes would.

#include <bit>
#include <vector>

#include "ops/rows/formulas.h"
#include "ops/rows/kernels.h"
#include "runtime/elements.h"
#include "runtime/parallel.h"

namespace ridgeline::ops::rows {
namespace {

constexpr std::int64_t kElementsPerThread = 1 << 16;  // less is not worth a thread
constexpr int kRun = 16;
constexpr auto kUnshifted = [](std::int64_t /*column*/) { return 0; };
constexpr auto kAll = [](std::int64_t /*column*/) { return true; };

struct Run : std::array<float, kRun> {
  void forget_floats() const {}
};

// A run of a row's columns, with the methods of rowwise::Share.
class HostShare {
 public:
  static constexpr int kWidth = 1;
  using Floats = Run;

  HostShare(const Problem& problem, const ByRole<std::int64_t>& offsets, std::int64_t first)
      : problem_(problem),
        offsets_(offsets),
        first_(first),
        count_(static_cast<int>(std::min<std::int64_t>(problem.columns - first, kRun))) {}

  const Problem& problem() const { return problem_; }
  bool has(Role role) const { return problem_.data[role] != nullptr; }
  static bool has_row() { return true; }
  bool fills(int i) const { return i < count_; }
  int count() const { return count_; }
  std::int64_t column(int i) const { return first_ + i; }

  template <class Visit>
  static void for_each(Visit visit) {
    for (int i = 0; i < kRun; ++i) visit(i);
  }

  template <class Shift, class Wanted>
  void gather(Run& values, Role role, Shift shift, Wanted wanted, float filler = 0) const {
    values.fill(filler);
    for (int i = 0; i < count_ && has(role); ++i) {
      if (wanted(column(i)))
        values[i] = load_float(problem_.data[role], problem_.dtype, index(role, column(i) + shift(column(i))));
    }
  }

  template <class Shift, class Value>
  void scatter(Role role, Shift shift, Value value) const {
    for (int i = 0; i < count_; ++i)
      store_float(problem_.data[role], problem_.dtype, index(role, column(i) + shift(column(i))), value(i));
  }

  void load(Run& values, Role role) const { gather(values, role, kUnshifted, kAll); }
  void load_optional(Run& values, Role role) const { load(values, role); }
  void load_masked(Run& values, Role role) const { gather(values, role, kUnshifted, kAll, -INFINITY); }
  void load_weight(Run& values) const { load_columns(values, problem_.weight); }
  void load_bias(Run& values) const { load_columns(values, problem_.bias); }
  void store(Role role, auto value) const { scatter(role, kUnshifted, value); }
  void store_total(float total) const { store_float(problem_.data[kOut], DType::fp32, offsets_[kOut], total); }

 private:
  std::int64_t index(Role role, std::int64_t column) const {
    return offsets_[role] + (column * problem_.column_stride[role]);
  }

  void load_columns(Run& values, const ColumnVector& vector) const {
    values = {};
    for (int i = 0; i < count_ && vector.data != nullptr; ++i)
      values[i] = load_float(vector.data, problem_.weight_dtype, column(i) * vector.stride);
  }

  const Problem& problem_;
  const ByRole<std::int64_t>& offsets_;
  std::int64_t first_;
  int count_;
};

template <Op kFormulaOp, bool kIsInterleaved>
struct HostTraits {
  static constexpr Op kOp = kFormulaOp;
  static constexpr bool kInterleaved = kIsInterleaved;
  static constexpr bool kTakesOffset = true;
  using Share = HostShare;
  using Values = Run;
  using Weights = Run;
};

// A gradient's sums over some rows, from a share's first column on.
struct HostSums {
  double* sums;

  void add(auto term) const {
    HostShare::for_each([&](int i) { sums[i] += term(i); });
  }
};

// In a tree, as on a card, since one long chain would be less accurate.
template <class Formula>
typename Formula::Statistic summarize(const Problem& problem, const ByRole<std::int64_t>& offsets, std::int64_t first,
                                      std::int64_t runs) {
  if (runs > 1) {
    return summarize<Formula>(problem, offsets, first, runs / 2)
        .merged_with(summarize<Formula>(problem, offsets, first + (runs / 2 * kRun), runs - (runs / 2)));
  }
  const HostShare share(problem, offsets, first);
  Formula formula;
  formula.load(share);
  return formula.summarize(share);
}

template <Op kOp, bool kInterleaved = false>
void run_row(const Problem& problem, std::int64_t row, std::int64_t runs, double* sums) {
  if constexpr (is_rope(kOp) && !kInterleaved) {
    if (problem.interleaved) return run_row<kOp, true>(problem, row, runs, sums);
  }
  using RowFormula = Formula<HostTraits<kOp, kInterleaved>>;
  const ByRole<std::int64_t> offsets = problem.offsets_of(row);
  typename RowFormula::Statistic total{};
  if constexpr (reduces(kOp)) total = summarize<RowFormula>(problem, offsets, 0, runs);
  for (std::int64_t run = 0; run < (kOp == Op::row_sum ? 1 : runs); ++run) {
    const HostShare share(problem, offsets, run * kRun);
    RowFormula formula;
    formula.load(share);
    formula.summarize(share);
    if constexpr (facts_of(kOp).gradients > 0) {
      std::array<HostSums, 2> gradients{{{sums + (run * kRun)}, {sums + ((runs + run) * kRun)}}};
      formula.write(share, total, gradients, [] {});
    } else {
      formula.write(share, total);
    }
  }
}

}  // namespace

void run_cpu(const Problem& problem, const Call& /*call*/) {
  constexpr auto kRunners = []<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    return std::array{run_row<kOps[kIndex].op>...};
  }(std::make_index_sequence<kOps.size()>{});
  const std::int64_t runs = std::max<std::int64_t>(ceil_div(problem.columns, kRun), 1);
  const std::int64_t pitch = facts_of(problem.op).gradients > 0 ? 2 * runs * kRun : 0;

  // Rows go in groups that depend only on the shape, so that no sum depends on the number of threads.
  const std::int64_t groups =
      std::clamp<std::int64_t>(std::min(problem.rows, problem.rows * problem.columns / kElementsPerThread), 1, 64);
  std::vector<double> sums(static_cast<std::size_t>(groups * pitch));
  parallel_for(groups, 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t group = begin; group < end; ++group) {
      for (std::int64_t row = group * problem.rows / groups; row < (group + 1) * problem.rows / groups; ++row)
        kRunners[static_cast<std::size_t>(problem.op)](problem, row, runs, sums.data() + (group * pitch));
    }
  });
  for (int which = 0; which < 2; ++which) {
    const ColumnVector& gradient = problem.gradient(which);
    for (std::int64_t column = 0; column < problem.columns && gradient.data != nullptr; ++column) {
      double sum = 0;
      for (std::int64_t group = 0; group < groups; ++group)
        sum += sums[static_cast<std::size_t>((group * pitch) + (which * pitch / 2) + column)];
      store_float(gradient.data, problem.weight_dtype, column * gradient.stride, static_cast<float>(sum));
    }
  }
}

}  // namespace ridgeline::ops::rows
