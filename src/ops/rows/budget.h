// Which kernels are compiled. Plans choose among them.
#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/rows/problem.h"

namespace ridgeline::ops::rows {

// What holds a row.
enum class Strategy : std::uint8_t {
  warp,  // or a part of one; it runs the block's kernels
  block,
  cluster,
  stream,  // nothing: the row is read twice, or once by an op that does not reduce it
};

// A slot is one access of a thread to each tensor's row. A kernel computes on all of its slots, used or not, so there
// is one for each power of two in the range.
struct Budget {
  int fewest_slots;
  int usual_slots;  // more cost so many registers that they serve only to make a row fit
  int most_slots;
};

// With up to this many vector slots, rms_norm_backward has the registers to load the next row while it computes.
constexpr int kMostSlotsAhead = 2;

// The arguments are those of the kernel's template. `plain_weight` holds unless 16-bit rows have fp32 weights.
constexpr Budget budget_of(Op op, Strategy strategy, Layout layout, int element_bytes, bool plain_weight) {
  const int width = width_of(layout, element_bytes);
  Budget budget{1, 4, 4};
  if (is_rope(op)) return layout == Layout::strided ? Budget{4, 4, 4} : Budget{1, 1, 1};
  if (layout == Layout::strided) {
    if (op == Op::swiglu || op == Op::swiglu_backward) return {4, 4, 4};
    budget = op == Op::rms_norm || op == Op::rms_norm_backward ? Budget{4, 8, 8} : Budget{8, 16, 16};
  } else if (is_elementwise(op)) {
    return {1, 2, 2};
  } else if (op == Op::row_sum) {
    budget = {2, 8, 8};
  } else if (op == Op::softmax) {
    budget = {1, 32 / width, 32 / width};
  } else if (op == Op::rms_norm && (layout == Layout::peeled || !plain_weight)) {
    // Shifted or wide weights cost 16-bit rows registers. A row that is split spreads further with fewer slots.
    const bool whole_rows = strategy == Strategy::warp || strategy == Strategy::block;
    if (element_bytes == 2 || !whole_rows) budget = {1, 2, 4};
  } else if (op == Op::rms_norm_backward) {
    // Four peeled slots of 16-bit values fit in Hopper's code only.
    const bool tight = layout == Layout::peeled && element_bytes == 2 && strategy != Strategy::cluster;
    if (tight || !plain_weight || strategy == Strategy::stream) budget = {1, 2, 2};
  }

  if (strategy == Strategy::stream || (strategy == Strategy::cluster && layout == Layout::strided)) {
    return {budget.usual_slots, budget.usual_slots, budget.usual_slots};
  }
  if (strategy == Strategy::cluster && op != Op::rms_norm_backward) budget.fewest_slots = 2;
  return budget;
}

inline Budget budget_of(const Problem& problem, Strategy strategy, Layout layout) {
  return budget_of(problem.op, strategy, layout, size_of(problem.dtype), problem.weight_dtype == problem.dtype);
}

// A batch is up to this many rows of rms_norm_backward, which one team of kMaxThreads holds at once.
constexpr int kBatchRows = 4;
constexpr int batch_slots(int element_bytes) { return element_bytes / 2; }
constexpr bool batch_holds_residual(int element_bytes) { return element_bytes == 2; }

// Batches are compiled for the peeled layout, one leading dimension, weights of the rows' dtype and no dsum.
inline bool has_batch_kernel(const Problem& problem) {
  return problem.op == Op::rms_norm_backward && problem.layout != Layout::strided && problem.inner_rank == 0 &&
         problem.weight_dtype == problem.dtype && problem.data[kSum] == nullptr &&
         (problem.data[kAddend] == nullptr || batch_holds_residual(size_of(problem.dtype)));
}

}  // namespace ridgeline::ops::rows
