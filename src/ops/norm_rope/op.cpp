#include "ops/norm_rope/op.h"

#include <cmath>
#include <cstdint>

#include "ops/norm_rope/kernels.h"
#include "runtime/arguments.h"
#include "runtime/cuda/device.h"
#include "runtime/elements.h"

namespace ridgeline::ops::norm_rope {
namespace {

constexpr std::string_view kOp = "norm_rope";
constexpr int kMostHeads = 1 << 30;  // 128 GiB of them, so that the kernels can count in 32 bits

void require_vectors(const Argument& tensor) {
  if (tensor.view == nullptr) return;
  const TensorView& view = *tensor.view;
  bool aligned = reinterpret_cast<std::uintptr_t>(view.data()) % 16 == 0 && view.strides()[-1] == 1;
  for (int i = 0; i + 1 < view.rank(); ++i) aligned = aligned && (view.shape()[i] == 1 || view.strides()[i] % 8 == 0);
  if (aligned) return;
  fail<InvalidArgument>(kOp, ": ", tensor.name, " has the strides ", view.strides(),
                        "; its rows must be dense and start on 16 bytes");
}

void check(const Problem& problem, Device device) {
  const auto& [x, weight, cos, sin, eps, weight_offset] = problem.inputs;
  const Dims& shape = x.shape();
  const std::int64_t dim = x.rank() == 4 ? shape[3] : 0;
  if (!is_half(x.dtype()) || x.element_count() == 0 || (dim != 64 && dim != 128 && dim != 256)) {
    fail<InvalidArgument>(kOp, ": x is ", x.dtype(), ' ', shape,
                          "; it must be a 16-bit [batch, length, heads, 64, 128 or 256] that is not empty");
  }
  if (x.element_count() / dim > kMostHeads)
    fail<InvalidArgument>(kOp, ": x is ", shape, "; it may hold at most ", kMostHeads, " heads");
  if (!std::isfinite(eps) || eps < 0 || !std::isfinite(weight_offset)) {
    fail<InvalidArgument>(kOp, ": eps is ", eps, " and weight_offset is ", weight_offset,
                          "; both must be finite, and eps not negative");
  }
  const bool is_shared = cos.rank() == 3 && cos.shape()[0] == 1;
  const bool by_pairs = cos.rank() == 3 && cos.shape()[2] == dim / 2;
  const Dims table{is_shared ? 1 : shape[0], shape[1], by_pairs ? dim / 2 : dim};
  const auto require_in_vectors = [&](const Argument& tensor, const Dims& wanted) {
    require(kOp, tensor, problem.inputs.x.dtype(), wanted, {"x", problem.inputs.x});
    require_vectors(tensor);
  };
  require_vectors({"x", x});
  require_in_vectors({"out", problem.out}, shape);
  require_in_vectors({"dy", problem.dy}, shape);
  require_in_vectors({"weight", weight}, {dim});
  require_in_vectors({"dweight", problem.dweight}, {dim});
  require_in_vectors({"cos", cos}, table);
  require_in_vectors({"sin", sin}, table);
  check_memory(kOp, device, {{"out", problem.out}, {"dweight", problem.dweight}},
               {{"x", x}, {"weight", weight}, {"cos", cos}, {"sin", sin}, {"dy", problem.dy}});
}

void run(const Context& context, const Problem& problem) {
  const Call call{context, gpu::supported_facts_of(context)};
  check(problem, context.device);
  const auto& kernel = choose_kernel(kOp, kernels(), problem, call);
  const gpu::DeviceGuard guard(context.device);
  run_kernel(kernel, problem, call);
}

}  // namespace

void forward(const Context& context, const TensorView& out, const Inputs& inputs) {
  run(context, {inputs, out, std::nullopt, std::nullopt});
}

void backward(const Context& context, const TensorView& dx, const std::optional<TensorView>& dweight,
              const TensorView& dy, const Inputs& inputs) {
  run(context, {inputs, dx, dy, dweight});
}

}  // namespace ridgeline::ops::norm_rope
