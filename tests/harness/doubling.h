// A tiny op on the CPU, for testing the harness apart from any real kernel.
#pragma once

#include <cstdint>
#include <functional>
#include <utility>

#include "harness/workloads/workload.h"

namespace ridgeline::workloads {

inline float& element(const TensorView& view, std::int64_t row, std::int64_t column) {
  return static_cast<float*>(view.data())[(row * view.strides()[0]) + (column * view.strides()[1])];
}

inline void double_elements(const Context& /*context*/, const TensorView& out, const TensorView& x) {
  for (std::int64_t row = 0; row < x.shape()[0]; ++row) {
    for (std::int64_t column = 0; column < x.shape()[1]; ++column) {
      element(out, row, column) = 2 * element(x, row, column);
    }
  }
}

class Doubling : public Workload {
 public:
  using Op = std::function<void(const Context&, const TensorView& out, const TensorView& x)>;

  explicit Doubling(const Dims& shape, const Layout& layout = {}, Op op = double_elements)
      : x(add_input({"x", DType::fp32, shape, layout})),
        out(add_output({"out", DType::fp32, shape, layout}, {reference(), tolerance_of(DType::fp32)})),
        op_(std::move(op)) {}

  void run(const Context& context) const override { op_(context, out.view(), x.view()); }

  GuardedTensor& x;
  GuardedTensor& out;

 private:
  Reference reference() const {
    return row_by_row([this](std::int64_t row, std::span<double> values) {
      x.read_row(row, values);
      for (double& value : values) value *= 2;
      return 0.0;
    });
  }

  Op op_;
};

}  // namespace ridgeline::workloads
