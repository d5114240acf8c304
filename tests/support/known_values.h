#pragma once

#include <gmock/gmock.h>

#include <deque>
#include <vector>

#include "runtime/elements.h"
#include "support/every_kernel.h"

namespace ridgeline {

// For results that are known exactly, on each device and every kernel.
class KnownValues : public OnEachDevice {
 protected:
  // The values repeat until the tensor is full.
  TensorView input(DType dtype, const Dims& shape, const std::vector<double>& values) {
    workloads::GuardedTensor& tensor = make(dtype, shape);
    with_element_type(dtype, [&]<class Element>(std::type_identity<Element>) {
      const std::span elements(static_cast<Element*>(tensor.host_view().data()),
                               static_cast<std::size_t>(tensor.element_count()));
      for (std::size_t i = 0; Element& element : elements) element = static_cast<Element>(values[i++ % values.size()]);
    });
    tensor.upload();
    return tensor.view();
  }

  workloads::GuardedTensor& make(DType dtype, const Dims& shape, const workloads::Layout& layout = {}) {
    tensors_.emplace_back(workloads::TensorSpec{"tensor", dtype, shape, layout}).allocate(GetParam());
    tensors_.back().poison();
    tensors_.back().download();
    return tensors_.back();
  }

  // As the device now holds them. The tensor's guards must be whole.
  static std::vector<std::vector<double>> rows_of(workloads::GuardedTensor& tensor) {
    tensor.download();
    EXPECT_FALSE(tensor.first_broken_guard().has_value());
    std::vector rows(static_cast<std::size_t>(tensor.rows()), std::vector<double>(tensor.columns()));
    for (std::int64_t row = 0; auto& values : rows) tensor.read_row(row++, values);
    return rows;
  }

  // Each row of `out` must match once run(context) has written it.
  template <class Run, class Matcher>
  void expect_rows(std::string_view op, workloads::GuardedTensor& out, Run run, const Matcher& row_matcher) {
    const harness::Rig rig(GetParam());
    for_each_kernel(rig, op, [&](const std::string& kernel) {
      out.poison();
      run(Context{.device = GetParam(), .kernel = kernel});
      out.download();
      std::vector<double> values(static_cast<std::size_t>(out.columns()));
      for (std::int64_t row = 0; row < out.rows(); ++row) {
        out.read_row(row, values);
        ASSERT_THAT(values, row_matcher) << "row " << row;
      }
      EXPECT_FALSE(out.first_broken_guard().has_value());
    });
  }

 private:
  std::deque<workloads::GuardedTensor> tensors_;
};

}  // namespace ridgeline
