#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "harness/workloads/buffer.h"
#include "harness/workloads/layout.h"
#include "harness/workloads/values.h"
#include "ridgeline/tensor.h"

namespace ridgeline::workloads {

struct TensorSpec {
  std::string name;
  DType dtype;
  Dims shape;
  Layout layout = {};
};

// A tensor on a device, with poison before it, after it and in every gap between its elements. The host keeps a copy of
// all that: of an input as it was filled, and of an output as it was last downloaded.
class GuardedTensor {
 public:
  // Allocates nothing yet. Throws InvalidArgument for a size that overflows.
  explicit GuardedTensor(TensorSpec spec);

  const std::string& name() const { return spec_.name; }
  DType dtype() const { return spec_.dtype; }
  const Dims& shape() const { return spec_.shape; }
  const Dims& strides() const { return strides_; }
  std::int64_t element_count() const { return rows() * columns(); }
  std::int64_t element_bytes() const { return element_count() * size_of(dtype()); }
  std::int64_t storage_bytes() const { return storage_bytes_; }

  // Rows run along the last dimension, and are numbered through all the others.
  std::int64_t rows() const { return rows_; }
  std::int64_t columns() const { return shape().empty() ? 1 : shape()[-1]; }

  void allocate(Device device);
  Device device() const { return memory_.device(); }
  TensorView view() const;

  // For timing: the tensor as it stands is copied until there are that many. view() shows the one that was selected.
  // All else concerns the original, which is copy 0.
  void replicate(int copies);
  void select(int copy) { selected_ = copy; }

  // These read the host's copy, and threads may share them.
  TensorView host_view() const { return view_at(host_.data()); }
  void read_row(std::int64_t row, std::span<double> values, std::int64_t first_column = 0) const;
  std::vector<double> row_at(std::int64_t row) const;
  double value_at(std::int64_t row, std::int64_t column) const;
  // Adds a multiple of a row to `sums`. Returns the sum of the squares of those terms.
  double add_row(std::int64_t row, double factor, std::span<double> sums) const;

  template <class Element>
  Element* host_data() const {
    return static_cast<Element*>(host_view().data());
  }

  void fill(const Normal& normal, std::uint64_t seed);
  void poison() { memory_.poison(); }
  void download() { host_.copy_from(memory_); }
  // Sends the host's copy, for a test that has written values of its own through host_view().
  void upload() { memory_.copy_from(host_); }

  // These give a distance in bytes from view().data(): where the device's memory first differs from the host's copy,
  // and where the host's copy first lacks the poison that belongs there.
  std::optional<std::int64_t> first_change() const;
  std::optional<std::int64_t> first_broken_guard() const;

 private:
  TensorView view_at(std::byte* storage) const;
  std::int64_t replica_stride() const;

  TensorSpec spec_;
  Dims strides_;
  std::int64_t rows_ = 1;
  std::int64_t origin_ = 0;  // of the element at index zero, in bytes
  std::int64_t storage_bytes_ = 0;
  Buffer memory_;
  Buffer host_;
  Buffer replicas_;
  int selected_ = 0;
};

inline std::optional<TensorView> view_if_present(const GuardedTensor* tensor) {
  return tensor == nullptr ? std::nullopt : std::optional(tensor->view());
}

}  // namespace ridgeline::workloads
