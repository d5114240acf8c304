#include "ops/matmul/add_splits.h"
#include "ops/matmul/epilogue.h"
#include "ops/matmul/long_sums.h"
#include "ops/steps.cuh"
#include "runtime/cuda/scratch.h"

namespace ridgeline::ops::matmul {
namespace {

constexpr std::int64_t kAlignedTerms = 128;
constexpr std::int64_t kMostTerms = (1 << 17) - kAlignedTerms;

// An item is a row.
struct AddPieces {
  Problem problem;
  Matrix first;
  std::int64_t stride;
  std::int64_t pieces;

  RIDGELINE_HOST_DEVICE std::int64_t items() const { return problem.batch.count() * problem.m; }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    const Batch batch = problem.batch.at(item / problem.m);
    const std::int64_t row = item % problem.m;
    for (std::int64_t column = lanes.index; column < problem.n; column += Lanes::kCount) {
      const std::int32_t* sums = static_cast<const std::int32_t*>(first.data) + first.offset(batch, row, column);
      std::int64_t sum = 0;
      for (std::int64_t piece = 0; piece < pieces; ++piece) sum += sums[piece * stride];
      finish_element(problem, batch, row, column, static_cast<float>(sum));
    }
  }
};

}  // namespace

void run_in_pieces(const Problem& problem, const Context& context, const std::function<void(const Problem&)>& run) {
  const std::int64_t terms = round_up(ceil_div(problem.k, ceil_div(problem.k, kMostTerms)), kAlignedTerms);
  const std::int64_t pieces = ceil_div(problem.k, terms);
  const std::int64_t stride = split_stride(problem);
  std::int32_t* sums = nullptr;
  const gpu::Scratch scratch(context, {{sums, pieces * stride}});

  for (std::int64_t i = 0; i < pieces; ++i) {
    Problem piece = problem;
    piece.k = std::min(terms, problem.k - (i * terms));
    piece.a.data = static_cast<std::int8_t*>(problem.a.data) + (i * terms * problem.a.column_stride);
    piece.b.data = static_cast<std::int8_t*>(problem.b.data) + (i * terms * problem.b.row_stride);
    piece.out = first_split(problem, sums + (i * stride));
    piece.epilogue = {};
    run(piece);
  }
  run_or_launch(AddPieces{problem, first_split(problem, sums), stride, pieces}, 1, context);
}

}  // namespace ridgeline::ops::matmul
