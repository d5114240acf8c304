#include "runtime/arguments.h"

#include "ridgeline/error.h"
#include "runtime/cuda/device.h"
#include "runtime/overlap.h"
#include "runtime/text.h"

namespace ridgeline::ops {
namespace {

void check_device(std::string_view op, Device device, const Argument& argument) {
  if (argument.view == nullptr || argument.view->element_count() == 0) return;
  const std::optional<Device> owner = gpu::owner_of(argument.view->data());
  if (owner && *owner != device) {
    fail<InvalidArgument>(op, ": ", argument.name, " is on ", *owner, " but the context's device is ", device,
                          "; all tensors must be on that device");
  }
}

void check_apart(std::string_view op, const Argument& output, std::span<const Argument> others) {
  for (const Argument& other : others) {
    if (&other != &output && other.view != nullptr && may_overlap(*output.view, *other.view)) {
      fail<InvalidArgument>(op, ": ", output.name, " overlaps ", other.name, "; give it memory of its own");
    }
  }
}

}  // namespace

void require(std::string_view op, const Argument& tensor, DType dtype, const Dims& shape, const Argument& model) {
  if (tensor.view == nullptr || (tensor.view->dtype() == dtype && tensor.view->shape() == shape)) return;
  fail<InvalidArgument>(op, ": ", model.name, " is ", model.view->dtype(), ' ', model.view->shape(), " but ",
                        tensor.name, " is ", tensor.view->dtype(), ' ', tensor.view->shape(), "; it must be ", dtype,
                        ' ', shape);
}

void check_memory(std::string_view op, Device device, std::span<const Argument> outputs,
                  std::span<const Argument> inputs) {
  for (const Argument& input : inputs) check_device(op, device, input);
  for (const Argument& output : outputs) {
    if (output.view == nullptr) continue;
    check_device(op, device, output);
    if (!output.view->writable()) fail<InvalidArgument>(op, ": ", output.name, " is read-only");
    if (may_overlap_itself(*output.view)) {
      fail<InvalidArgument>(op, ": ", output.name, " is ", output.view->shape(), " with strides ",
                            output.view->strides(), ", so its elements may overlap each other");
    }
    check_apart(op, output, inputs);
    check_apart(op, output, outputs);
  }
}

}  // namespace ridgeline::ops
