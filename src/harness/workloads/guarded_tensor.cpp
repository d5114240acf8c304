#include "harness/workloads/guarded_tensor.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "ridgeline/error.h"
#include "runtime/parallel.h"
#include "runtime/portable.h"
#include "runtime/text.h"

namespace ridgeline::workloads {
namespace {

// A tensor's elements in the order of their addresses, as runs that are as long as its strides allow.
class MemoryOrder {
 public:
  MemoryOrder(const Dims& shape, const Dims& strides) {
    std::vector<Axis> sorted;
    for (int i = 0; i < shape.size(); ++i) {
      if (shape[i] == 0) count_ = 0;
      if (shape[i] < 2 || strides[i] == 0) continue;
      lowest_ += std::min<std::int64_t>(strides[i], 0) * (shape[i] - 1);
      count_ *= shape[i];
      sorted.push_back({std::abs(strides[i]), shape[i]});
    }
    std::ranges::sort(sorted, {}, &Axis::stride);
    for (const Axis& axis : sorted) {
      if (!axes_.empty() && axes_.back().stride * axes_.back().extent == axis.stride) {
        axes_.back().extent *= axis.extent;
      } else {
        axes_.push_back(axis);
      }
    }
    if (axes_.empty()) axes_.push_back({1, 1});
  }

  std::int64_t count() const { return count_; }
  std::int64_t lowest() const { return count_ == 0 ? 0 : lowest_; }
  std::int64_t span() const { return count_ == 0 ? 0 : offset_of(count_ - 1) + 1 - lowest_; }

  template <class Visitor>
  void for_each_run(std::int64_t begin, std::int64_t end, const Visitor& visit) const {
    const Axis& inner = axes_.front();
    while (begin < end) {
      const std::int64_t length = std::min(end - begin, inner.extent - (begin % inner.extent));
      visit(Run{offset_of(begin), inner.stride, length});
      begin += length;
    }
  }

 private:
  struct Axis {
    std::int64_t stride;
    std::int64_t extent;
  };

  std::int64_t offset_of(std::int64_t index) const {
    std::int64_t offset = lowest_;
    for (const Axis& axis : axes_) {
      offset += index % axis.extent * axis.stride;
      index /= axis.extent;
    }
    return offset;
  }

  std::vector<Axis> axes_;  // innermost first
  std::int64_t lowest_ = 0;
  std::int64_t count_ = 1;
};

}  // namespace

GuardedTensor::GuardedTensor(TensorSpec spec) : spec_(std::move(spec)), strides_(strides_of(shape(), spec_.layout)) {
  // A view refuses sizes that overflow, and never reads its pointer.
  static constexpr double kAnyMemory = 0;
  const TensorView checked(&kAnyMemory, dtype(), shape(), strides_);
  for (int i = 0; i + 1 < checked.rank(); ++i) rows_ *= shape()[i];

  const MemoryOrder order(shape(), strides_);
  origin_ = kGuardBytes + ((spec_.layout.misalignment - order.lowest()) * size_of(dtype()));
  storage_bytes_ = (2 * kGuardBytes) + ((spec_.layout.misalignment + order.span()) * size_of(dtype()));
}

void GuardedTensor::allocate(Device device) {
  memory_ = Buffer(device, storage_bytes_);
  host_ = Buffer(cpu_device(), storage_bytes_);
  host_.poison();
}

TensorView GuardedTensor::view_at(std::byte* storage) const {
  if (storage == nullptr) fail<InvalidArgument>(name(), " is not allocated yet");
  return {static_cast<void*>(storage + origin_), dtype(), shape(), strides_};
}

TensorView GuardedTensor::view() const {
  return view_at(selected_ == 0 ? memory_.data() : replicas_.data() + ((selected_ - 1) * replica_stride()));
}

std::int64_t GuardedTensor::replica_stride() const { return round_up(storage_bytes_, kGuardBytes); }

void GuardedTensor::replicate(int copies) {
  selected_ = 0;
  if (replicas_.size() == (copies - 1) * replica_stride()) return;  // weights outlive a case
  replicas_ = {};
  if (copies > 1) replicas_ = memory_.repeated(replica_stride(), copies - 1);
}

void GuardedTensor::read_row(std::int64_t row, std::span<double> values, std::int64_t first_column) const {
  if (values.empty()) return;
  const std::int64_t step = shape().empty() ? 0 : strides_[-1];
  std::int64_t first = first_column * step;
  for (int i = shape().size() - 2; i >= 0; --i) {
    first += row % shape()[i] * strides_[i];
    row /= shape()[i];
  }
  read_values(host_.data() + origin_, dtype(), first, step, values);
}

std::vector<double> GuardedTensor::row_at(std::int64_t row) const {
  std::vector<double> values(static_cast<std::size_t>(columns()));
  read_row(row, values);
  return values;
}

double GuardedTensor::value_at(std::int64_t row, std::int64_t column) const {
  double value = 0;
  read_row(row, {&value, 1}, column);
  return value;
}

double GuardedTensor::add_row(std::int64_t row, double factor, std::span<double> sums) const {
  double squares = 0;
  for (auto sum = sums.begin(); const double value : row_at(row)) {
    *sum++ += factor * value;
    squares += (factor * value) * (factor * value);
  }
  return squares;
}

void GuardedTensor::fill(const Normal& normal, std::uint64_t seed) {
  constexpr std::int64_t kElementsPerThread = std::int64_t{1} << 16;
  const MemoryOrder order(shape(), strides_);
  parallel_for(order.count(), kElementsPerThread, [&](std::int64_t begin, std::int64_t end) {
    order.for_each_run(begin, end,
                       [&](const Run& run) { fill_values(host_.data() + origin_, dtype(), run, normal, seed); });
  });
  upload();
}

std::optional<std::int64_t> GuardedTensor::first_change() const {
  const std::optional<std::int64_t> offset = memory_.first_difference(host_);
  return offset ? std::optional(*offset - origin_) : std::nullopt;
}

std::optional<std::int64_t> GuardedTensor::first_broken_guard() const {
  const std::byte* const origin = host_.data() + origin_;
  const std::int64_t size = size_of(dtype());
  std::optional<std::int64_t> broken;
  std::int64_t cursor = -origin_;
  const auto pass_elements = [&](std::int64_t begin, std::int64_t bytes) {
    for (; !broken && cursor < begin; ++cursor) {
      if (origin[cursor] != kPoison) broken = cursor;
    }
    cursor = begin + bytes;
  };

  const MemoryOrder order(shape(), strides_);
  order.for_each_run(0, order.count(), [&](const Run& run) {
    const std::int64_t together = run.stride == 1 ? run.count : 1;
    for (std::int64_t i = 0; i < run.count; i += together) {
      pass_elements((run.first + (i * run.stride)) * size, together * size);
    }
  });
  pass_elements(storage_bytes_ - origin_, 0);
  return broken;
}

}  // namespace ridgeline::workloads
