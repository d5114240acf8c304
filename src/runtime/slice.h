#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "ridgeline/tensor.h"

namespace ridgeline {

// Up to `count` steps of a dimension, from `first`. The slice is writable, so check the view before.
inline TensorView slice_of(const TensorView& view, std::int64_t first, std::int64_t count, int axis = 0) {
  Dims shape = view.shape();
  shape[axis] = std::min(count, shape[axis] - first);
  const std::int64_t offset = view.element_count() == 0 ? 0 : first * view.strides()[axis] * size_of(view.dtype());
  return {static_cast<std::byte*>(view.data()) + offset, view.dtype(), shape, view.strides()};
}

// All dimensions but the last as one, if they lie evenly apart.
inline std::optional<TensorView> as_rows(const TensorView& view) {
  std::int64_t rows = 1;
  std::int64_t pitch = view.shape()[-1] * view.strides()[-1];
  for (int axis = view.rank() - 2; axis >= 0; --axis) {
    if (view.shape()[axis] == 1) continue;
    if (rows == 1) pitch = view.strides()[axis];
    if (view.strides()[axis] != rows * pitch) return std::nullopt;
    rows *= view.shape()[axis];
  }
  return TensorView(view.data(), view.dtype(), {rows, view.shape()[-1]}, {pitch, view.strides()[-1]});
}

// Calls visit(views) without the dimensions that precede the first view's last two, to which the others' broadcast. If
// all have the same rows, and `joins_rows`, one call takes as many as memory allows.
template <std::size_t kCount, class Visit>
void for_each_matrix(const std::array<TensorView, kCount>& views, bool joins_rows, const Visit& visit) {
  const int rank = views[0].rank();
  auto parts = views;
  if (rank == 1 ||
      (joins_rows && std::ranges::all_of(views, [](const auto& view) { return as_rows(view).has_value(); }))) {
    for (TensorView& part : parts) part = as_rows(part).value();
  }
  if (parts[0].rank() == 2) return visit(parts);
  const auto rest = [](const Dims& dims) { return Dims(std::span(dims.begin() + 1, dims.end())); };
  for (std::int64_t index = 0; index < views[0].shape()[0]; ++index) {
    for (std::size_t i = 0; i < kCount; ++i) {
      if (views[i].rank() < rank) continue;
      const TensorView one = slice_of(views[i], views[i].shape()[0] == 1 ? 0 : index, 1);
      parts[i] = {one.data(), one.dtype(), rest(one.shape()), rest(one.strides())};
    }
    for_each_matrix(parts, joins_rows, visit);
  }
}

}  // namespace ridgeline
