#include "ops/rows/lowering.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <span>
#include "ridgeline/error.h"
#include "runtime/text.h"

namespace ridgeline::ops::rows {
namespace {

using Dimension = InnerDimension;

// Shorter rows would be mostly loose ends.
constexpr int kFewestPeeledVectors = 8;
// A thread reaches a row's far end by a 32-bit offset.
constexpr std::int64_t kMaxPeeledColumns = std::numeric_limits<int>::max();

Dimension dimension_at(const Operands& operands, int index) {
  Dimension dimension{operands.by_role[kX]->shape()[index], {}};
  for (unsigned role = 0; role < kRoleCount; ++role) {
    const TensorView* view = operands.by_role[role];
    if (view != nullptr && index < view->rank()) dimension.stride[role] = view->strides()[index];
  }
  return dimension;
}

bool continues(const Dimension& outer, const Dimension& inner) {
  return std::ranges::equal(outer.stride, inner.stride, {}, {}, [&](std::int64_t step) { return step * inner.extent; });
}

// The first `count` dimensions, innermost in the output first, and merged where every tensor allows.
std::span<Dimension> merge_dimensions(std::span<Dimension> storage, const Operands& operands, int count) {
  std::size_t size = 0;
  for (int i = 0; i < count; ++i) {
    const Dimension dimension = dimension_at(operands, i);
    if (dimension.extent == 0) return {};
    if (dimension.extent > 1) storage[size++] = dimension;
  }
  const std::span<Dimension> sorted = storage.first(size);
  std::ranges::partial_sort(sorted, sorted.end(), {}, [](const Dimension& d) { return std::abs(d.stride[kOut]); });
  size = 0;
  for (const Dimension& dimension : sorted) {
    if (size > 0 && continues(dimension, storage[size - 1])) {
      storage[size - 1].extent *= dimension.extent;
    } else {
      storage[size++] = dimension;
    }
  }
  return storage.first(size);
}

void set_dimensions(Problem& problem, const Operands& operands) {
  const Dims& shape = operands.by_role[kX]->shape();
  const int leading_rank = is_elementwise(problem.op) ? shape.size() : shape.size() - 1;
  std::array<Dimension, Dims::kMaxRank> storage{};
  std::span<Dimension> leading = merge_dimensions(storage, operands, leading_rank);

  Dimension last{operands.by_role[kX]->element_count(), {}};  // of an elementwise op: one element or none
  if (!is_elementwise(problem.op)) {
    last = dimension_at(operands, leading_rank);
  } else if (!leading.empty()) {
    last = leading.front();
    leading = leading.subspan(1);
  }
  problem.columns = last.extent;
  problem.inverse_columns = 1 / static_cast<float>(std::max<std::int64_t>(last.extent, 1));
  problem.column_stride = last.stride;

  problem.rows = std::find(shape.begin(), shape.begin() + leading_rank, 0) == shape.begin() + leading_rank ? 1 : 0;
  for (const Dimension& dimension : leading) problem.rows *= dimension.extent;
  if (leading.empty()) return;
  problem.row_stride = leading.back().stride;
  problem.inner_rank = static_cast<std::uint8_t>(leading.size() - 1);
  std::ranges::copy(leading.first(problem.inner_rank), problem.inner.begin());
}

// Columns before the first vector of a row that starts `offset` elements past a 16-byte boundary.
std::uint8_t head_at(std::int64_t offset, int width) { return static_cast<std::uint8_t>(-offset & (width - 1)); }

std::int64_t address_in_elements(const void* data, DType dtype) {
  return reinterpret_cast<std::intptr_t>(data) / size_of(dtype);
}

// Whether the tensor's rows are dense, and have the heads that first_head and head_step give.
bool follows_heads(const Problem& problem, unsigned role, int width) {
  if (problem.column_stride[role] != 1) return false;
  if (head_at(address_in_elements(problem.data[role], problem.dtype), width) != problem.first_head) return false;
  std::int64_t step = problem.head_step;
  for (const Dimension& dimension : std::span(problem.inner).first(problem.inner_rank)) {
    if (head_at(dimension.stride[role], width) != step) return false;
    step = step * dimension.extent % width;
  }
  return head_at(problem.row_stride[role], width) == step;
}

Layout best_layout(const Problem& problem, int width) {
  for (unsigned role = 0; role < kRoleCount; ++role) {
    const bool has_columns = problem.data[role] != nullptr && !(problem.op == Op::row_sum && role == kOut);
    if (has_columns && !follows_heads(problem, role, width)) return Layout::strided;
  }
  for (const auto& [data, stride] : {problem.weight, problem.bias}) {
    if (data != nullptr && (stride != 1 || reinterpret_cast<std::uintptr_t>(data) % kVectorBytes != 0))
      return Layout::strided;
  }
  if (problem.first_head == 0 && problem.head_step == 0 && (problem.columns | problem.turned) % width == 0)
    return Layout::aligned;
  if (!facts_of(problem.op).any_shape) return Layout::strided;
  const bool peels = problem.columns / width >= kFewestPeeledVectors && problem.columns <= kMaxPeeledColumns;
  return peels ? Layout::peeled : Layout::strided;
}

void set_layout(Problem& problem) {
  const int width = width_of(Layout::aligned, size_of(problem.dtype));
  problem.first_head = head_at(address_in_elements(problem.data[kX], problem.dtype), width);
  problem.head_step = head_at(problem.inner_rank > 0 ? problem.inner[0].stride[kX] : problem.row_stride[kX], width);
  problem.layout = best_layout(problem, width);
  if (problem.layout == Layout::strided) problem.first_head = problem.head_step = 0;
}

ColumnVector column_vector(const TensorView* view) {
  return view == nullptr ? ColumnVector{} : ColumnVector{view->data(), view->strides()[0]};
}

}  // namespace

Problem lower(Op op, const Operands& operands) {
  Problem problem = operands.options;
  problem.op = op;
  problem.dtype = operands.by_role[kX]->dtype();
  problem.weight_dtype = operands.weight == nullptr ? problem.dtype : operands.weight->dtype();
  problem.weight = column_vector(operands.weight);
  problem.dweight = column_vector(operands.dweight);
  problem.bias = column_vector(operands.bias);
  problem.dbias = column_vector(operands.dbias);
  for (unsigned role = 0; role < kRoleCount; ++role) {
    if (operands.by_role[role] != nullptr) problem.data[role] = operands.by_role[role]->data();
  }
  set_dimensions(problem, operands);
  set_layout(problem);
  return problem;
}

// Where a peeled row's vectors begin depends on its address.
void make_invariant(Problem& problem) {
  if (!reduces(problem.op) || problem.layout == Layout::aligned) return;
  const int width = width_of(Layout::aligned, size_of(problem.dtype));
  if (problem.columns > 0 && problem.columns % width == 0) {
    fail<Unsupported>(op_name(problem.op), ": to be batch-invariant, rows of ", problem.columns,
                      " must be dense and aligned to 16 bytes; copy the tensors first");
  }
  problem.layout = Layout::strided;
  problem.first_head = problem.head_step = 0;
}

}  // namespace ridgeline::ops::rows
