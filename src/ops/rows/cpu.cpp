#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "ops/rows/kernels.h"
#include "ops/rows/silu.h"
#include "runtime/elements.h"
#include "runtime/parallel.h"

namespace ridgeline::ops::rows {
namespace {

constexpr std::int64_t kElementsPerThread = 1 << 16;  // less is not worth a thread

// One row of each tensor. An absent input reads as zero.
class Row {
 public:
  Row(const Problem& problem, std::int64_t row) : problem_(problem), offsets_(problem.offsets_of(row)) {}

  float at(Role role, std::int64_t column) const {
    return problem_.data[role] == nullptr ? 0 : load_float(problem_.data[role], problem_.dtype, index(role, column));
  }
  float z(std::int64_t column) const { return at(kX, column) + at(kAddend, column); }
  float weight(std::int64_t column) const {
    return load_float(problem_.weight.data, problem_.weight_dtype, column * problem_.weight.stride);
  }

  // In fp64, since one long chain of fp32 additions would be less accurate than the GPU's tree.
  template <class Term>
  float sum(Term term) const {
    double total = 0;
    for (std::int64_t column = 0; column < problem_.columns; ++column) total += term(column);
    return static_cast<float>(total);
  }

  template <class Value>
  void write(Role role, Value value, std::int64_t shift = 0) const {
    if (problem_.data[role] == nullptr) return;
    for (std::int64_t column = 0; column < problem_.columns; ++column) {
      store_float(problem_.data[role], problem_.dtype, index(role, shift + column), value(column));
    }
  }

  void write_total(float total) const { store_float(problem_.data[kOut], DType::fp32, offsets_[kOut], total); }

  float peak() const {
    float result = -std::numeric_limits<float>::infinity();
    for (std::int64_t column = 0; column < problem_.columns; ++column) result = std::max(result, at(kX, column));
    return result;
  }

  float inverse_rms() const {
    const float squares = sum([&](std::int64_t c) { return z(c) * z(c); });
    return 1 / std::sqrt((squares / length()) + problem_.eps);
  }

  float length() const { return static_cast<float>(problem_.columns); }

 private:
  std::int64_t index(Role role, std::int64_t column) const {
    return offsets_[role] + (column * problem_.column_stride[role]);
  }

  const Problem& problem_;
  ByRole<std::int64_t> offsets_;
};

void swiglu_backward(const Row& row) {
  row.write(kOut, [&](std::int64_t c) { return row.at(kDy, c) * row.at(kUp, c) * Silu(row.at(kX, c)).slope(); });
  row.write(kDup, [&](std::int64_t c) { return row.at(kDy, c) * Silu(row.at(kX, c)).value(); });
}

void rope(const Row& row, const Problem& problem) {
  const bool forward = problem.op == Op::rope;
  const auto turn = [&](std::int64_t own, std::int64_t other, float sign) {
    const std::int64_t cos = problem.angles_per_half ? own : 0;
    const std::int64_t sin = problem.angles_per_half && !forward ? other : cos;
    const auto value = [&](std::int64_t c) {
      return (row.at(kX, own + c) * row.at(kCos, cos + c)) + (sign * row.at(kX, other + c) * row.at(kSin, sin + c));
    };
    row.write(kOut, value, own);
  };
  turn(0, problem.columns, forward ? -1 : 1);
  turn(problem.columns, 0, forward ? 1 : -1);
}

void softmax(const Row& row) {
  const auto power = [&, peak = row.peak()](std::int64_t c) { return std::exp(row.at(kX, c) - peak); };
  const float total = row.sum(power);
  row.write(kOut, [&](std::int64_t c) { return power(c) / total; });
}

void softmax_backward(const Row& row) {
  const float dot = row.sum([&](std::int64_t c) { return row.at(kX, c) * row.at(kDy, c); });
  row.write(kOut, [&](std::int64_t c) { return row.at(kX, c) * (row.at(kDy, c) - dot); });
}

void rms_norm(const Row& row) {
  const float scale = row.inverse_rms();
  row.write(kSum, [&](std::int64_t c) { return row.z(c); });  // first, since out may be x
  row.write(kOut, [&](std::int64_t c) { return row.z(c) * scale * row.weight(c); });
}

// Returns the row's inverse RMS, which dweight needs too.
float rms_norm_backward(const Row& row) {
  const float scale = row.inverse_rms();
  const auto g = [&](std::int64_t c) { return row.at(kDy, c) * row.weight(c); };
  const float slope = row.sum([&](std::int64_t c) { return g(c) * row.z(c); }) / row.length() * scale * scale;
  row.write(kOut, [&](std::int64_t c) { return (scale * (g(c) - (row.z(c) * slope))) + row.at(kSum, c); });
  return scale;
}

// Threads take columns, not rows, so the order of each sum does not depend on their number.
void write_dweight(const Problem& problem, const std::vector<float>& inverse_rms) {
  parallel_for(problem.columns, kElementsPerThread / (problem.rows + 1), [&](std::int64_t begin, std::int64_t end) {
    std::vector<double> sums(static_cast<std::size_t>(end - begin));
    for (std::size_t r = 0; r < inverse_rms.size(); ++r) {
      const Row row(problem, static_cast<std::int64_t>(r));
      for (std::int64_t c = begin; double& sum : sums) {
        sum += row.at(kDy, c) * row.z(c) * inverse_rms[r];
        ++c;
      }
    }
    for (std::int64_t c = begin; const double sum : sums) {
      store_float(problem.dweight.data, problem.weight_dtype, c++ * problem.dweight.stride, static_cast<float>(sum));
    }
  });
}

}  // namespace

void run_cpu(const Problem& problem, const Call& /*call*/) {
  const bool wants_dweight = problem.dweight.data != nullptr;
  std::vector<float> inverse_rms(wants_dweight ? static_cast<std::size_t>(problem.rows) : 0);
  parallel_for(problem.rows, kElementsPerThread / (problem.columns + 1), [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t r = begin; r < end; ++r) {
      const Row row(problem, r);
      switch (problem.op) {
        case Op::add:
          row.write(kOut, [&](std::int64_t c) { return row.z(c); });
          break;
        case Op::swiglu:
          row.write(kOut, [&](std::int64_t c) { return Silu(row.at(kX, c)).value() * row.at(kUp, c); });
          break;
        case Op::swiglu_backward:
          swiglu_backward(row);
          break;
        case Op::rope:
        case Op::rope_backward:
          rope(row, problem);
          break;
        case Op::row_sum:
          row.write_total(row.sum([&](std::int64_t c) { return row.at(kX, c); }));
          break;
        case Op::softmax:
          softmax(row);
          break;
        case Op::softmax_backward:
          softmax_backward(row);
          break;
        case Op::rms_norm:
          rms_norm(row);
          break;
        case Op::rms_norm_backward:
          const float scale = rms_norm_backward(row);
          if (wants_dweight) inverse_rms[static_cast<std::size_t>(r)] = scale;
      }
    }
  });
  if (wants_dweight) write_dweight(problem, inverse_rms);
}

}  // namespace ridgeline::ops::rows
