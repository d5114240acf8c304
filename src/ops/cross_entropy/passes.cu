#include "kernel/vector_access.cuh"
#include "ops/cross_entropy/passes.h"
#include "ops/steps.cuh"
#include "runtime/cuda/device.h"
#include "runtime/elements.h"

namespace ridgeline::ops::cross_entropy {
namespace {

template <class T>
struct ColumnSums {
  static constexpr int kColumns = 32;  // an item

  const T* data;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t row_stride;
  float* sums;
  bool is_first;
  void* out;
  DType out_dtype;
  std::int64_t out_step;

  RIDGELINE_HOST_DEVICE std::int64_t items() const { return ceil_div(columns, kColumns); }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    for (int i = lanes.index; i < kColumns && (item * kColumns) + i < columns; i += Lanes::kCount) {
      const std::int64_t column = (item * kColumns) + i;
      float sum = 0;
      for (std::int64_t row = 0; row < rows; ++row) sum += static_cast<float>(data[(row * row_stride) + column]);
      sums[column] = is_first ? sum : sums[column] + sum;
      store_float(out, out_dtype, column * out_step, sums[column]);
    }
  }
};

template <class T>
struct Rescaling {
  T* data;
  std::int64_t count;
  const float* factor;
};

constexpr int kThreads = 512;

template <class T>
__global__ void __launch_bounds__(kThreads) rescale_kernel(const __grid_constant__ Rescaling<T> job) {
  constexpr int kPerVector = sizeof(gpu::Vector) / sizeof(T);
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();
  const float factor = *job.factor;
  if (factor == 1) return;
  const std::int64_t thread = (blockIdx.x * kThreads) + threadIdx.x;
  const std::int64_t body = job.count / kPerVector * kPerVector;
  for (std::int64_t at = thread * kPerVector; at < body; at += std::int64_t{gridDim.x} * kThreads * kPerVector) {
    gpu::Vector values{};
    gpu::load_vector_if(true, values, job.data + at);
    gpu::store_vector_if(true, job.data + at, gpu::pack_vector<T>([&](int i) {
                           return factor * gpu::unpack<T>(values[i / gpu::kPerWord<T>], i % gpu::kPerWord<T>);
                         }));
  }
  if (const std::int64_t at = body + thread; at < job.count)
    job.data[at] = static_cast<T>(factor * static_cast<float>(job.data[at]));
}

}  // namespace

void add_columns(const Context& context, const TensorView& out, float* sums, const TensorView& rows, bool is_first) {
  with_float_type(rows.dtype(), [&]<class T>(std::type_identity<T>) {
    run_or_launch(ColumnSums<T>{static_cast<const T*>(rows.data()), rows.shape()[0], rows.shape()[1], rows.strides()[0],
                                sums, is_first, out.data(), out.dtype(), out.strides()[0]},
                  1, context);
  });
}

void rescale(const Context& context, const TensorView& gradient, const TensorView& factor) {
  const auto blocks = static_cast<unsigned>(4 * gpu::supported_facts_of(context).sm_count);
  const gpu::DeviceGuard guard(context.device);
  with_float_type(gradient.dtype(), [&]<class T>(std::type_identity<T>) {
    const Rescaling<T> job{static_cast<T*>(gradient.data()), gradient.element_count(),
                           static_cast<const float*>(factor.data())};
    if (context.device.kind == Device::Kind::cuda)
      return gpu::launch(rescale_kernel<T>, {blocks, kThreads}, context, job);
    for (T& value : std::span(job.data, static_cast<std::size_t>(job.count)))
      value = static_cast<T>(*job.factor * static_cast<float>(value));
  });
}

}  // namespace ridgeline::ops::cross_entropy
