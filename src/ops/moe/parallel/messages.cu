#include "ops/moe/parallel/messages.h"

#include <vector_types.h>

#include "ops/steps.cuh"

namespace ridgeline::ops::moe {
namespace {

// Rows of one dtype, of which those past `filled` become zero.
struct CopyRows {
  Grid to;
  Grid from;
  int rows;
  int filled;
  int width;

  RIDGELINE_HOST_DEVICE std::int64_t items() const { return rows; }

  template <class Unit, class Lanes>
  RIDGELINE_HOST_DEVICE void copy(int row, Lanes lanes) const {
    const int size = size_of(to.dtype);
    const auto unit = [&](const Grid& grid, int column) {
      return reinterpret_cast<Unit*>(static_cast<std::byte*>(grid.data) + (grid.offset(row, column) * size));
    };
    const int step = static_cast<int>(sizeof(Unit)) / size;
    for (int column = lanes.index * step; column < width; column += Lanes::kCount * step) {
      *unit(to, column) = row < filled ? *unit(from, column) : Unit{};
    }
  }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    const auto row = static_cast<int>(item);
    if (to.is_aligned() && from.is_aligned()) return copy<uint4>(row, lanes);
    if (size_of(to.dtype) == 4) return copy<std::uint32_t>(row, lanes);
    if (size_of(to.dtype) == 2) return copy<std::uint16_t>(row, lanes);
    copy<std::uint8_t>(row, lanes);
  }
};

struct Routing {
  Grid ids;
  Grid weights;
  Grid scales;
};

struct WriteMessages {
  CopyRows x;
  Routing to;
  Routing from;
  int top_k;

  RIDGELINE_HOST_DEVICE std::int64_t items() const { return x.items(); }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    x(item, lanes);
    const auto token = static_cast<int>(item);
    const bool real = token < x.filled;
    for (int choice = lanes.index; choice < top_k; choice += Lanes::kCount) {
      to.ids.element<int>(token, choice) = real ? from.ids.element<int>(token, choice) : -1;
      to.weights.element<float>(token, choice) = real ? from.weights.at(token, choice, 0) : 0;
    }
    if (lanes.index == 0) to.scales.element<float>(token, 0) = real ? from.scales.at(token, 0, 1) : 1;
  }
};

}  // namespace

Messages::Messages(const Problem& problem, std::int64_t line_count)
    : count(line_count),
      width(problem.width()),
      top_k(problem.top_k),
      x_dtype(problem.x.dtype),
      line_bytes(round_up(x_bytes() + (4 * ((2 * top_k) + 1)), 32)) {}

TensorView Messages::field(std::byte* lines, std::int64_t offset, DType dtype, std::int64_t columns) const {
  return {lines + offset, dtype, {count, columns}, {line_bytes / size_of(dtype), 1}};
}

TensorView Messages::scales(std::byte* lines) const {
  return {lines + x_bytes() + (8 * top_k), DType::fp32, {count}, {line_bytes / 4}};
}

void write_messages(const Context& context, const Problem& problem, const Messages& messages, std::byte* lines) {
  const WriteMessages step{
      {Grid::of(messages.x(lines)), problem.x, static_cast<int>(messages.count), problem.tokens, problem.width()},
      {Grid::of(messages.ids(lines)), Grid::of(messages.weights(lines)), Grid::of(messages.scales(lines))},
      {problem.ids, problem.weights, problem.scale_x},
      problem.top_k};
  run_or_launch(step, 1, context);
}

void copy_rows(const Context& context, const TensorView& to, const TensorView& from) {
  const auto rows = static_cast<int>(to.shape()[0]);
  run_or_launch(CopyRows{Grid::of(to), Grid::of(from), rows, rows, static_cast<int>(to.shape()[1])}, 1, context);
}

}  // namespace ridgeline::ops::moe
