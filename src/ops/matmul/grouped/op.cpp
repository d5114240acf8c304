#include <algorithm>

#include "ops/matmul/grouped/gathering.h"
#include "ops/matmul/grouped/kernels.h"
#include "ops/matmul/grouped/sm90/launch.h"
#include "ops/matmul/operands.h"
#include "ridgeline/grouped_matmul.h"
#include "runtime/arguments.h"
#include "runtime/cuda/device.h"
#include "runtime/elements.h"

namespace ridgeline {
namespace {

namespace grouped = ops::matmul::grouped;
using ops::Argument;
using ops::matmul::matrix_of;

// `b` is b or its gradient, and `y` the result or its gradient.
void check_shapes(const char* op, const TensorView& a, const Argument& b, const Argument& y) {
  if (a.rank() != 2 || b.view->rank() != 3 || !is_half_or_fp32(a.dtype())) {
    fail<InvalidArgument>(op, ": a is ", a.dtype(), ' ', a.shape(), " and ", b.name, ' ', b.view->shape(),
                          "; they must be [rows, K] and [groups, K, N], in fp16, bf16 or fp32");
  }
  const Dims& shape = b.view->shape();
  ops::require(op, b, a.dtype(), {shape[0], a.shape()[1], shape[2]}, {"a", a});
  ops::require(op, y, a.dtype(), {a.shape()[0], shape[2]}, b);
  if (shape[0] < 1 || shape[0] > 1 << 16)
    fail<InvalidArgument>(op, ": there are ", shape[0], " groups; it takes 1 to 65536");
  const auto tiles = [](std::int64_t extent) { return static_cast<double>(ceil_div(extent, 64)); };
  const double most_tiles =
      tiles(shape[2]) * (tiles(a.shape()[0]) + (static_cast<double>(shape[0]) * (1 + tiles(shape[1]))));
  if (std::max({a.shape()[0], shape[1], shape[2]}) > 1 << 30 || most_tiles > 0x1p30)
    fail<InvalidArgument>(op, ": a is ", a.shape(), " and ", b.name, ' ', shape,
                          "; extents and tiles number up to 2^30");
}

void run(const char* op, const grouped::Problem& problem, const Call& call) {
  for (int group = 0; call.context.device.kind == Device::Kind::cpu && group < problem.groups(); ++group) {
    if (problem.is_valid(group)) continue;
    fail<InvalidArgument>(op, ": offsets[", group, "] is ", problem.end_of(group),
                          "; offsets may not decrease, and must lie from 0 to ", problem.rows());
  }
  if (problem.whole.m == 0 || problem.whole.n == 0) return;
  const auto& kernel = choose_kernel(op, grouped::kernels(), problem, call);
  const gpu::DeviceGuard guard(call.context.device);
  run_kernel(kernel, problem, call);
}

grouped::Problem gradient_of(const TensorView& db, const TensorView& dy, const TensorView& a, const TensorView& offsets,
                             std::int64_t rows) {
  const ops::matmul::Problem whole{db.shape()[1], db.shape()[2], rows, {db.shape()[0], 1}, matrix_of(a).transposed(),
                                   matrix_of(dy), matrix_of(db)};
  return {with_row_major_output(whole), /*along_k=*/true, static_cast<const int*>(offsets.data()),
          offsets.strides()[0]};
}

}  // namespace

void grouped_matmul(const Context& context, const TensorView& out, const TensorView& a, const TensorView& b,
                    const TensorView& offsets, const GroupedMatmulOptions& options) {
  const char* const op = "grouped_matmul";
  check_shapes(op, a, {"b", b}, {"out", out});
  const std::int64_t first = options.first_group.value_or(0);
  const std::int64_t groups = options.first_group ? offsets.element_count() : b.shape()[0];
  ops::require(op, {"offsets", offsets}, DType::int32, {groups}, {"b", b});
  if (first < 0 || first > groups - b.shape()[0]) {
    fail<InvalidArgument>(op, ": b has ", b.shape()[0], " groups from first_group, which is ", first,
                          ", but offsets has only ", groups);
  }
  ops::matmul::Problem whole{out.shape()[0], out.shape()[1], a.shape()[1],  {b.shape()[0], 1},
                             matrix_of(a),   matrix_of(b),   matrix_of(out)};
  if (const auto& bias = options.bias) {
    ops::require(op, {"bias", bias}, is_half_or_fp32(bias->dtype()) ? bias->dtype() : a.dtype(),
                 {b.shape()[0], whole.n}, {"b", b});
    whole.epilogue.bias = {bias->data(), 0, bias->strides()[1], {bias->strides()[0], 0}, bias->dtype()};
  }
  const Call call{context, gpu::supported_facts_of(context)};
  ops::check_memory(op, context.device, {{"out", out}},
                    {{"a", a}, {"b", b}, {"offsets", offsets}, {"bias", options.bias}});
  const std::int64_t stride = offsets.strides()[0];
  run(op,
      {whole, /*along_k=*/false, static_cast<const int*>(offsets.data()) + (first * stride), stride, first == 0,
       first + b.shape()[0] == groups},
      call);
}

void grouped_matmul_backward(const Context& context, const TensorView& db, const TensorView& dy, const TensorView& a,
                             const TensorView& offsets) {
  const char* const op = "grouped_matmul_backward";
  check_shapes(op, a, {"db", db}, {"dy", dy});
  ops::require(op, {"offsets", offsets}, DType::int32, {db.shape()[0]}, {"db", db});
  const Call call{context, gpu::supported_facts_of(context)};
  ops::check_memory(op, context.device, {{"db", db}}, {{"dy", dy}, {"a", a}, {"offsets", offsets}});
  run(op, gradient_of(db, dy, a, offsets, a.shape()[0]), call);
}

bool grouped::try_gathering_backward(const Context& context, const TensorView& db, const TensorView& dy,
                                     const TensorView& a, const TensorView& offsets, const TensorView& tokens,
                                     bool gathers_dy) {
  const Call call{context, gpu::supported_facts_of(context)};
  const gpu::DeviceGuard guard(context.device);
  return try_gathering(gradient_of(db, dy, a, offsets, tokens.shape()[0]), tokens, gathers_dy, call);
}

}  // namespace ridgeline
