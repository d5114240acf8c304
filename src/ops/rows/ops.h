// The row ops, and which kernels are compiled for each. Plans choose among those.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "kernel/rowwise/problem.h"

enum class ridgeline::rowwise::Op : std::uint8_t {
  add,
  swiglu,
  swiglu_backward,
  geglu,
  geglu_backward,
  rope,
  rope_backward,
  row_sum,
  softmax,
  softmax_backward,
  rms_norm,
  rms_norm_backward,
  layer_norm,
  layer_norm_backward
};

namespace ridgeline::ops::rows {

using namespace rowwise;  // NOLINT(google-build-using-namespace): the op is built from its parts

enum class Kind : std::uint8_t {
  elementwise,  // rows may run along any dimension
  paired,       // the problem has a column for each pair of a row's elements
  reducing,     // its results depend on a statistic of the whole row
  weighted,     // and on a weight
};

// A slot is one access of a thread to each tensor's row. A kernel computes on all of its slots, used or not, so there
// is one for each power of two in the range.
struct Budget {
  int fewest_slots;
  int usual_slots;  // more cost so many registers that they serve only to make a row fit
  int most_slots;
};

struct OpFacts {
  Op op;
  std::string_view name;
  Kind kind;
  Budget in_vectors;
  Budget strided;
  int gradients = 0;      // that it sums over the rows
  bool any_shape = true;  // whether it has kernels for peeled rows and for clusters, which a model's rows rarely need
};

inline constexpr auto kOps = std::to_array<OpFacts>({
    {Op::add, "add", Kind::elementwise, {1, 2, 2}, {16, 16, 16}},
    {Op::swiglu, "swiglu", Kind::elementwise, {1, 2, 2}, {4, 4, 4}},
    {Op::swiglu_backward, "swiglu_backward", Kind::elementwise, {1, 2, 2}, {4, 4, 4}},
    {Op::geglu, "geglu", Kind::elementwise, {1, 2, 2}, {4, 4, 4}},
    {Op::geglu_backward, "geglu_backward", Kind::elementwise, {1, 1, 1}, {4, 4, 4}},
    {Op::rope, "rope", Kind::paired, {1, 1, 1}, {2, 2, 2}, 0, false},
    {Op::rope_backward, "rope_backward", Kind::paired, {1, 1, 1}, {2, 2, 2}, 0, false},
    {Op::row_sum, "row_sum", Kind::reducing, {2, 8, 8}, {8, 16, 16}},
    {Op::softmax, "softmax", Kind::reducing, {1, 4, 4}, {8, 16, 16}},
    {Op::softmax_backward, "softmax_backward", Kind::reducing, {1, 4, 4}, {8, 16, 16}},
    {Op::rms_norm, "rms_norm", Kind::weighted, {1, 4, 4}, {4, 8, 8}},
    {Op::rms_norm_backward, "rms_norm_backward", Kind::weighted, {1, 4, 4}, {4, 8, 8}, 1},
    {Op::layer_norm, "layer_norm", Kind::weighted, {1, 4, 4}, {8, 8, 8}, 0, false},
    {Op::layer_norm_backward, "layer_norm_backward", Kind::weighted, {1, 4, 4}, {4, 4, 4}, 2, false},
});
static_assert(std::ranges::is_sorted(kOps, {}, &OpFacts::op) &&
              static_cast<std::size_t>(kOps.back().op) + 1 == kOps.size());

constexpr const OpFacts& facts_of(Op op) { return kOps[static_cast<std::size_t>(op)]; }
constexpr std::string_view op_name(Op op) { return facts_of(op).name; }
constexpr bool is_elementwise(Op op) { return facts_of(op).kind == Kind::elementwise; }
constexpr bool is_rope(Op op) { return facts_of(op).kind == Kind::paired; }
constexpr bool reduces(Op op) { return facts_of(op).kind >= Kind::reducing; }
constexpr bool has_weight(Op op) { return facts_of(op).kind == Kind::weighted; }

// The gates and rope use the places of tensors that they lack.
constexpr Role kUp = kAddend;
constexpr Role kDup = kSum;
constexpr Role kCos = kAddend;
constexpr Role kSin = kDy;

// What holds a row.
enum class Strategy : std::uint8_t {
  warp,  // or a part of one; it runs the block's kernels
  block,
  cluster,
  stream,  // nothing: the row is read twice, or once by an op that does not reduce it
};

// Two passes take aligned rows as peeled ones without loose columns.
constexpr Layout compiled_layout(Op op, Strategy strategy, Layout layout) {
  if (!facts_of(op).any_shape) return layout == Layout::aligned ? layout : Layout::strided;
  return strategy == Strategy::stream && reduces(op) ? std::max(layout, Layout::peeled) : layout;
}

// The arguments are those of the kernel's template. `plain_weight` holds unless 16-bit rows have fp32 weights.
constexpr Budget budget_of(Op op, Strategy strategy, Layout layout, int element_bytes, bool plain_weight) {
  Budget budget = layout == Layout::strided ? facts_of(op).strided : facts_of(op).in_vectors;
  if (!reduces(op)) return budget;
  if (layout != Layout::strided) {
    const bool whole_rows = strategy == Strategy::warp || strategy == Strategy::block;
    if (op == Op::softmax && element_bytes == 4) budget = {1, 8, 8};
    // Shifted or wide weights cost 16-bit rows registers. A row that is split spreads further with fewer slots.
    if (op == Op::rms_norm && (layout == Layout::peeled || !plain_weight) && (element_bytes == 2 || !whole_rows))
      budget = {1, 2, 4};
    // Four peeled slots of 16-bit values fit in Hopper's code only.
    const bool tight = layout == Layout::peeled && element_bytes == 2 && strategy != Strategy::cluster;
    if (facts_of(op).gradients > 0 && (tight || !plain_weight || strategy == Strategy::stream)) budget = {1, 2, 2};
    if (op == Op::layer_norm && (!plain_weight || strategy == Strategy::stream)) budget = {1, 2, 2};
  }
  if (strategy == Strategy::stream || (strategy == Strategy::cluster && layout == Layout::strided)) {
    return {budget.usual_slots, budget.usual_slots, budget.usual_slots};
  }
  if (strategy == Strategy::cluster && facts_of(op).gradients == 0) budget.fewest_slots = 2;
  return budget;
}

inline Budget budget_of(const Problem& problem, Strategy strategy, Layout layout) {
  return budget_of(problem.op, strategy, layout, size_of(problem.dtype), problem.weight_dtype == problem.dtype);
}

// A batch is up to this many rows of rms_norm_backward, which one team of kMaxThreads holds at once.
constexpr int kBatchRows = 4;
constexpr int batch_slots(int element_bytes) { return element_bytes / 2; }
constexpr bool batch_holds_residual(int element_bytes) { return element_bytes == 2; }

// Batches are compiled for the peeled layout, one leading dimension, plain weights of the rows' dtype and no dsum.
inline bool has_batch_kernel(const Problem& problem) {
  return problem.op == Op::rms_norm_backward && problem.weight_offset == 0 && problem.layout != Layout::strided &&
         problem.inner_rank == 0 && problem.weight_dtype == problem.dtype && problem.data[kSum] == nullptr &&
         (problem.data[kAddend] == nullptr || batch_holds_residual(size_of(problem.dtype)));
}

}  // namespace ridgeline::ops::rows
