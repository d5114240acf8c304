#include "ops/matmul/lowering.h"

#include <algorithm>
#include <cstddef>

#include "ridgeline/error.h"
#include "runtime/elements.h"
#include "runtime/text.h"

namespace ridgeline::ops::matmul {
namespace {

// Dimensions count from the end, and those that a tensor lacks have extent 1.
constexpr int kRows = -2;
constexpr int kColumns = -1;

std::int64_t extent_of(const Dims& shape, int dimension) { return -dimension <= shape.size() ? shape[dimension] : 1; }

std::int64_t broadcast_stride(const TensorView& view, int dimension) {
  return extent_of(view.shape(), dimension) > 1 ? view.strides()[dimension] : 0;
}

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  fail<InvalidArgument>("matmul: ", parts...);
}

Dims product_shape(const Dims& a, const Dims& b) {
  if (a.size() < 2 || b.size() < 2) refuse("a is ", a, " and b is ", b, "; each needs at least two dimensions");
  if (a[kColumns] != b[kRows]) refuse("a is ", a, " but b is ", b, "; a's columns must equal b's rows");
  Dims shape;
  for (int dimension = -std::max(a.size(), b.size()); dimension < kRows; ++dimension) {
    const std::int64_t of_a = extent_of(a, dimension);
    const std::int64_t of_b = extent_of(b, dimension);
    if (of_a != of_b && of_a != 1 && of_b != 1) {
      refuse("a is ", a, " but b is ", b, "; their batch dimensions must be equal or 1");
    }
    shape.push_back(of_a == 1 ? of_b : of_a);
  }
  shape.push_back(a[kRows]);
  shape.push_back(b[kColumns]);
  return shape;
}

void check_dtypes(DType out, DType a, DType b, const MatmulOptions& options) {
  if (a != b && !(is_fp8(a) && is_fp8(b))) {
    refuse("a is ", a, " but b is ", b, "; they must be the same, or both fp8");
  }
  const bool scales_or_activates = options.scale_a || options.scale_b || options.activation != Activation::none;
  if (a == DType::fp64) {
    if (out != a) refuse("out is ", out, " but a product of fp64 is fp64");
    if (options.bias && options.bias->dtype() != a) refuse("bias is ", options.bias->dtype(), " but out is fp64");
    if (scales_or_activates) refuse("a product of fp64 takes no scale or activation");
    return;
  }
  if (a == DType::int8 && out == DType::int32) {
    if (options.bias || scales_or_activates) {
      refuse("an int32 out takes no bias, scale or activation; make it fp16, bf16 or fp32");
    }
    return;
  }
  if (!is_half_or_fp32(a) && !is_fp8(a) && a != DType::int8) {
    refuse("a and b are ", a, "; use fp16, bf16, fp32, fp64, e4m3, e5m2 or int8");
  }
  if (!is_half_or_fp32(out)) refuse("out is ", out, "; use ", a == DType::int8 ? "int32, " : "", "fp16, bf16 or fp32");
  if (options.bias && !is_half_or_fp32(options.bias->dtype())) {
    refuse("bias is ", options.bias->dtype(), "; use fp16, bf16 or fp32");
  }
}

// A bias or scale varies along one of out's last two dimensions, and perhaps its batch.
void check_vector(std::string_view name, const Dims& shape, const Dims& out, int along) {
  bool fits = shape.size() <= out.size();
  if (shape.size() == 1) {
    fits = shape[0] == out[along] || shape[0] == 1;
  } else {
    for (int dimension = -shape.size(); fits && dimension < 0; ++dimension) {
      const bool may_vary = dimension == along || dimension < kRows;
      fits = shape[dimension] == 1 || (may_vary && shape[dimension] == out[dimension]);
    }
  }
  if (fits) return;
  const std::string batched = along == kRows ? concat(out[along], ", 1") : concat("1, ", out[along]);
  refuse(name, " is ", shape, " but out is ", out, "; it must be one element, [", out[along], "] or [..., ", batched,
         "]");
}

void check_scale(std::string_view name, const std::optional<TensorView>& scale, const Dims& out, int along) {
  if (!scale) return;
  if (scale->dtype() != DType::fp32) refuse(name, " is ", scale->dtype(), "; scales must be fp32");
  check_vector(name, scale->shape(), out, along);
}

Matrix matrix_of(const TensorView* view) {
  if (view == nullptr) return {};
  return {.data = view->data(),
          .row_stride = broadcast_stride(*view, kRows),
          .column_stride = broadcast_stride(*view, kColumns),
          .dtype = view->dtype()};
}

const TensorView* pointer_to(const std::optional<TensorView>& view) { return view ? &*view : nullptr; }

}  // namespace

void validate(const TensorView& out, const TensorView& a, const TensorView& b, const MatmulOptions& options,
              bool but_for_scales) {
  const Dims shape = product_shape(a.shape(), b.shape());
  if (out.shape() != shape) {
    refuse("out is ", out.shape(), " but the product of ", a.shape(), " and ", b.shape(), " is ", shape);
  }
  if (options.activation > Activation::silu) refuse("unknown activation ", static_cast<int>(options.activation));
  if (options.accumulation > Accumulation::fast)
    refuse("unknown accumulation ", static_cast<int>(options.accumulation));
  check_dtypes(out.dtype(), a.dtype(), b.dtype(), options);
  if (options.bias) check_vector("bias", options.bias->shape(), shape, kColumns);
  if (but_for_scales) return;
  check_scale("scale_a", options.scale_a, shape, kRows);
  check_scale("scale_b", options.scale_b, shape, kColumns);
}

bool Lowering::Axis::continues(const Axis& inner) const {
  return std::ranges::equal(strides, inner.strides, [&](auto own, auto other) { return own == other * inner.extent; });
}

std::array<Matrix*, Lowering::kTensors> Lowering::matrices_of(Problem& problem) {
  Epilogue& epilogue = problem.epilogue;
  return {&problem.out, &problem.a, &problem.b, &epilogue.row_scale, &epilogue.column_scale, &epilogue.bias};
}

Lowering::Lowering(const TensorView& out, const TensorView& a, const TensorView& b, const MatmulOptions& options)
    : first_{.m = out.shape()[kRows],
             .n = out.shape()[kColumns],
             .k = a.shape()[kColumns],
             .epilogue = {.negative_slope = options.negative_slope, .activation = options.activation},
             .accumulation = options.accumulation,
             .allow_tf32 = options.allow_tf32} {
  const std::array views{
      &out, &a, &b, pointer_to(options.scale_a), pointer_to(options.scale_b), pointer_to(options.bias)};
  const auto matrices = matrices_of(first_);
  for (std::size_t i = 0; i < kTensors; ++i) *matrices[i] = matrix_of(views[i]);
  if (options.scale_a && options.scale_a->rank() == 1)
    first_.epilogue.row_scale = first_.epilogue.row_scale.transposed();

  for (int dimension = -out.rank(); dimension < kRows; ++dimension) {
    Axis axis{.extent = out.shape()[dimension]};
    for (std::size_t i = 0; i < kTensors; ++i) {
      if (views[i] != nullptr) axis.strides[i] = broadcast_stride(*views[i], dimension);
    }
    add_batch_axis(axis);
  }
  fold_batch_into_rows();

  const Axis inner = take_innermost_axis();
  const Axis outer = take_innermost_axis();
  first_.batch = {outer.extent, inner.extent};
  for (std::size_t i = 0; i < kTensors; ++i) matrices[i]->batch_stride = {outer.strides[i], inner.strides[i]};
}

void Lowering::add_batch_axis(const Axis& axis) {
  if (axis.extent == 1) return;
  const bool merges = axis_count_ > 0 && axes_[axis_count_ - 1].continues(axis);
  const std::int64_t merged = merges ? take_innermost_axis().extent : 1;
  axes_[axis_count_++] = {merged * axis.extent, axis.strides};
}

Lowering::Axis Lowering::take_innermost_axis() { return axis_count_ > 0 ? axes_[--axis_count_] : Axis{}; }

// A linear layer's [batch, tokens, k] input times one weight is a single tall product, which tiles better.
void Lowering::fold_batch_into_rows() {
  if (axis_count_ == 0) return;
  const Axis axis = axes_[axis_count_ - 1];
  const auto matrices = matrices_of(first_);
  Axis rows{.extent = first_.m};
  for (std::size_t i = 0; i < kTensors; ++i) {
    const bool has_rows =
        matrices[i] == &first_.out || matrices[i] == &first_.a || matrices[i] == &first_.epilogue.row_scale;
    // A single row has no stride of its own, so it can take the batch's.
    if (has_rows) rows.strides[i] = first_.m == 1 ? axis.strides[i] : matrices[i]->row_stride;
  }
  if (!axis.continues(rows)) return;

  first_.m *= take_innermost_axis().extent;
  for (std::size_t i = 0; i < kTensors; ++i) {
    if (matrices[i] != &first_.b) matrices[i]->row_stride = rows.strides[i];
  }
}

std::int64_t Lowering::size() const {
  std::int64_t count = 1;
  for (const Axis& axis : std::span(axes_).first(axis_count_)) count *= axis.extent;
  return count;
}

Problem Lowering::operator[](std::int64_t index) const {
  Problem problem = first_;
  const auto matrices = matrices_of(problem);
  for (const Axis& axis : std::span(axes_).first(axis_count_)) {
    for (std::size_t i = 0; i < kTensors; ++i) {
      Matrix& matrix = *matrices[i];
      if (matrix.data == nullptr) continue;
      matrix.data =
          static_cast<std::byte*>(matrix.data) + (index % axis.extent * axis.strides[i] * size_of(matrix.dtype));
    }
    index /= axis.extent;
  }
  return problem;
}

}  // namespace ridgeline::ops::matmul
