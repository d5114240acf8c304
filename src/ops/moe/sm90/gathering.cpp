#include "ops/moe/sm90/gathering.h"

#include <utility>

#include "ops/moe/sorted/passes.h"
#include "ops/moe/training/passes.h"
#include "ridgeline/grouped_matmul.h"
#include "runtime/cuda/scratch.h"

namespace ridgeline::ops::moe::sm90 {
namespace {

gated::Gate gate_of(const Problem& problem) {
  return {problem.w1.stacked ? GateOrder::stacked : GateOrder::interleaved, problem.swiglu};
}

// Grids have zero strides for extents of 1.
std::int64_t pitch_of_x(const Problem& problem) { return problem.tokens > 1 ? problem.x.row_stride : problem.width(); }
std::int64_t stride_of_ids(const Problem& problem) {
  return problem.top_k > 1 ? problem.ids.column_stride : problem.ids.row_stride;
}

// Every `step`th of the rows from `first` on.
TensorView rows_of(const Matrices& weights, int first, int step, int count) {
  const std::int64_t columns = weights.columns;
  return {weights.data + (2 * columns * first),
          DType::bf16,
          {weights.experts, count, columns},
          {weights.rows * columns, step * columns, 1}};
}

TensorView biases_of(const Matrices& weights, int first, int step, int count) {
  const Grid& bias = weights.bias;
  return {static_cast<std::byte*>(bias.data) + (bias.offset(0, first) * size_of(bias.dtype)),
          bias.dtype,
          {weights.experts, count},
          {bias.row_stride, step * bias.column_stride}};
}

}  // namespace

Objection why_not_gathering(const Problem& problem, const DeviceFacts& /*device*/) {
  for (const Matrices& weights : {problem.w1, problem.w2}) {
    if (weights.encoding != Encoding::bf16 || weights.experts == 0 || weights.scales.data != nullptr)
      return cannot("it takes bf16 weights without scales");
  }
  if (!gated::has_kernel(gate_of(problem))) return cannot("a stacked gate must have no options");
  const std::int64_t pitch = pitch_of_x(problem);
  if (problem.x.dtype != DType::bf16 || !problem.x.is_aligned() || pitch < problem.width() || pitch >= 1 << 30)
    return cannot("it takes tokens in bf16, whose rows are contiguous, rise and start on 16 bytes");
  const std::int64_t stride = stride_of_ids(problem);
  const bool even = problem.tokens == 1 || problem.ids.row_stride == problem.top_k * stride;
  if (!even || stride < 0 || stride > 1 << 16 || problem.first_expert > 1 << 30)
    return cannot("its ids must lie evenly apart");

  // These are from an H200.
  constexpr int kMostHidden = 1408;
  constexpr int kFewestRows = 256;
  const bool gains = problem.hidden() <= kMostHidden && mean_rows_of_an_expert(problem) >= kFewestRows;
  return gains ? Objection{} : slower("copying the tokens costs less");
}

void run_gathering(const Problem& problem, const Call& call) {
  const Matrices& w1 = problem.w1;
  const Matrices& w2 = problem.w2;
  const std::int64_t rows = problem.slots();
  Context context = call.context;
  context.kernel = {};
  context.backend = Backend::automatic;
  context.trace = nullptr;
  Sorting sorting{};
  int* token_data = nullptr;
  int* end_data = nullptr;
  std::uint16_t* hidden_data = nullptr;
  std::uint16_t* output_data = nullptr;
  const gpu::Scratch scratch(context, {{hidden_data, rows * problem.hidden()},
                                       {output_data, rows * problem.width()},
                                       {sorting.ranks, rows},
                                       {token_data, rows},
                                       {end_data, w1.experts + 1}});
  const Dims slots{problem.tokens, problem.top_k};
  const gated::Routing routing{{end_data, DType::int32, {w1.experts}}, {token_data, DType::int32, {rows}}};
  training::sort(context,
                 {routing.tokens, {nullptr, DType::fp32, {0}}, {sorting.ranks, DType::int32, slots}, routing.ends},
                 {.ids = {problem.ids.data, DType::int32, slots},
                  .stride = static_cast<int>(stride_of_ids(problem)),
                  .first_expert = static_cast<int>(problem.first_expert)});

  const auto halves = [&](auto part_of) {
    return std::array{part_of(w1, 0, w1.row_of(1, 0), w1.pairs()),
                      part_of(w1, w1.row_of(0, 1), w1.row_of(1, 0), w1.pairs())};
  };
  const gated::Forward first{
      .hidden = {hidden_data, DType::bf16, {rows, problem.hidden()}},
      .both = std::nullopt,
      .x = {problem.x.data, DType::bf16, {problem.tokens, problem.width()}, {pitch_of_x(problem), 1}},
      .weights = halves(rows_of),
      .biases = w1.bias.data == nullptr ? std::nullopt : std::optional(halves(biases_of))};
  if (!gated::try_forward(context, first, gate_of(problem), routing))
    fail<Unsupported>("moe: sm90_gathering has no plan for this problem");

  const TensorView outputs(output_data, DType::bf16, {rows, problem.width()});
  // Rows of no expert are made a later group's, which spares clearing them.
  grouped_matmul(
      context, outputs, first.hidden, rows_of(w2, 0, 1, w2.rows).transposed(),
      {end_data, DType::int32, {w1.experts + 1}},
      {.bias = w2.bias.data == nullptr ? std::nullopt : std::optional(biases_of(w2, 0, 1, w2.rows)), .first_group = 0});
  combine(problem, sorting, static_cast<const std::byte*>(outputs.data()), context);
}

}  // namespace ridgeline::ops::moe::sm90
