#include <algorithm>
#include <array>

#include "ops/matmul/epilogue.h"
#include "ops/matmul/kernels.h"
#include "runtime/elements.h"
#include "runtime/parallel.h"

namespace ridgeline::ops::matmul {
namespace {

constexpr std::int64_t kSide = 64;
constexpr std::int64_t kTilesPerThread = 16;  // counting steps along k; less is not worth a thread

template <class Sum>
using Tile = std::array<std::array<Sum, kSide>, kSide>;

struct Window {
  std::int64_t row;
  std::int64_t column;
  std::size_t rows;
  std::size_t columns;
};

std::size_t side_at(std::int64_t start, std::int64_t extent) {
  return static_cast<std::size_t>(std::min(kSide, extent - start));
}

template <class Sum>
void load_tile(Tile<Sum>& tile, const Matrix& matrix, Batch batch, const Window& window) {
  using Widened = std::conditional_t<std::is_integral_v<Sum>, int, Sum>;
  with_element_type(matrix.dtype, [&]<class Element>(std::type_identity<Element>) {
    for (std::size_t i = 0; i < window.rows; ++i) {
      const Element* line = static_cast<const Element*>(matrix.data) +
                            matrix.offset(batch, window.row + static_cast<std::int64_t>(i), window.column);
      for (std::size_t j = 0; j < window.columns; ++j) {
        tile[i][j] = static_cast<Sum>(static_cast<Widened>(line[static_cast<std::int64_t>(j) * matrix.column_stride]));
      }
    }
  });
}

template <class Sum>
void multiply_tile(const Problem& problem, Batch batch, const Window& window) {
  Tile<Sum> a;
  Tile<Sum> b{};
  Tile<Sum> sums{};
  for (std::int64_t k = 0; k < problem.k; k += kSide) {
    const std::size_t depth = side_at(k, problem.k);
    load_tile(a, problem.a, batch, {window.row, k, window.rows, depth});
    load_tile(b, problem.b, batch, {k, window.column, depth, window.columns});
    for (std::size_t i = 0; i < window.rows; ++i) {
      std::array<Sum, kSide> part{};  // summing in two levels keeps long sums accurate
      for (std::size_t step = 0; step < depth; ++step) {
        for (std::size_t j = 0; j < kSide; ++j) part[j] += a[i][step] * b[step][j];
      }
      for (std::size_t j = 0; j < kSide; ++j) sums[i][j] += part[j];
    }
  }
  for (std::size_t i = 0; i < window.rows; ++i) {
    for (std::size_t j = 0; j < window.columns; ++j) {
      finish_element(problem, batch, window.row + static_cast<std::int64_t>(i),
                     window.column + static_cast<std::int64_t>(j), sums[i][j]);
    }
  }
}

auto multiplier_for(DType dtype) {
  if (dtype == DType::int8) return &multiply_tile<std::uint32_t>;
  return dtype == DType::fp64 ? &multiply_tile<double> : &multiply_tile<float>;
}

}  // namespace

void run_cpu(const Problem& problem, const Call& /*call*/) {
  const auto multiply = multiplier_for(problem.a.dtype);
  const std::int64_t across = ceil_div(problem.n, kSide);
  const std::int64_t tiles = ceil_div(problem.m, kSide) * across;
  const std::int64_t grain = kTilesPerThread / (1 + (problem.k / kSide));
  parallel_for(problem.batch.count() * tiles, grain, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t index = begin; index < end; ++index) {
      const std::int64_t row = index % tiles / across * kSide;
      const std::int64_t column = index % across * kSide;
      multiply(problem, problem.batch.at(index / tiles),
               {row, column, side_at(row, problem.m), side_at(column, problem.n)});
    }
  });
}

}  // namespace ridgeline::ops::matmul
