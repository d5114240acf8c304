// The checks that every op makes of its tensors, whatever their shapes mean.
#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>

#include "ridgeline/context.h"
#include "ridgeline/tensor.h"

namespace ridgeline::ops {

struct Argument {
  Argument(std::string_view label, const TensorView& tensor) : name(label), view(&tensor) {}
  Argument(std::string_view label, const std::optional<TensorView>& tensor)
      : name(label), view(tensor ? &*tensor : nullptr) {}

  std::string_view name;
  const TensorView* view;  // null if it was left out
};

// Throws InvalidArgument if the tensor is given, and has another dtype or shape. They follow from `model`.
void require(std::string_view op, const Argument& tensor, DType dtype, const Dims& shape, const Argument& model);

// Throws InvalidArgument unless every tensor lies on the device, and each output is writable and overlaps nothing.
void check_memory(std::string_view op, Device device, std::span<const Argument> outputs,
                  std::span<const Argument> inputs);

inline void check_memory(std::string_view op, Device device, std::initializer_list<Argument> outputs,
                         std::initializer_list<Argument> inputs) {
  check_memory(op, device, std::span(outputs), std::span(inputs));
}

}  // namespace ridgeline::ops
