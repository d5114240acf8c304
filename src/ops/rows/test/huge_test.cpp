// Tensors past 2^31 and 2^32 elements. They are zero but for a few rows, which the CPU back end computes alone.
#include <cuda_runtime_api.h>
#include <gmock/gmock.h>

#include <set>

#include "ops/rows/ops.h"
#include "ridgeline/rows.h"
#include "runtime/cuda/check.h"
#include "support/every_kernel.h"

namespace ridgeline::workloads {
namespace {

using ops::rows::Op;
using ops::rows::op_name;

struct Views {
  TensorView out;
  TensorView dweight;
  TensorView x;
  TensorView dy;
  TensorView weight;
};

// row_sum writes the first floats of out.
void run(Op op, const Context& context, const Views& views) {
  const auto& [out, dweight, x, dy, weight] = views;
  if (op == Op::add) add(context, out, x, dy);
  if (op == Op::swiglu) swiglu(context, out, x, dy);
  if (op == Op::rope) {
    const auto half = [](const TensorView& view) {
      return TensorView{view.data(), view.dtype(), {view.shape()[0], view.shape()[1] / 2}, view.strides()};
    };
    rope(context, out, x, half(dy), half(x));
  }
  if (op == Op::row_sum) row_sum(context, {out.data(), DType::fp32, {x.shape()[0]}}, x);
  if (op == Op::softmax) softmax(context, out, x);
  if (op == Op::softmax_backward) softmax_backward(context, out, dy, x);
  if (op == Op::rms_norm) rms_norm(context, out, x, weight);
  if (op == Op::rms_norm_backward) rms_norm_backward(context, out, dweight, dy, x, weight);
}

// The first and last rows, and those on each side of every power of two at which an offset or a count could wrap.
std::set<std::int64_t> rows_at_risk(std::int64_t rows, std::int64_t columns) {
  std::set<std::int64_t> chosen{0, rows - 1};
  for (int bits = 29; bits <= 32; ++bits) {
    const std::int64_t row = (std::int64_t{1} << bits) / columns;
    if (row + 1 < rows) chosen.insert({row - 1, row, row + 1});
  }
  return chosen;
}

class HugeProblem {
 public:
  HugeProblem(DType dtype, std::int64_t rows, std::int64_t columns)
      : dtype_(dtype),
        shape_{rows, columns},
        row_bytes_(columns * size_of(dtype)),
        chosen_(rows_at_risk(rows, columns)) {
    const Dims few{std::ssize(chosen_), columns};
    for (const Dims& shape : {few, Dims{columns}, few, few, Dims{columns}}) {
      small_.emplace_back(TensorSpec{"sample", dtype, shape}).allocate(kDevice);
      small_.back().fill({.mean = 1}, small_.size());
    }
    for (Buffer* buffer : {&out_, &x_, &dy_}) *buffer = Buffer(kDevice, rows * row_bytes_);
    scatter(x_, small_[2]);
    scatter(dy_, small_[3]);
  }

  void check(Op op, const std::string& kernel) {
    SCOPED_TRACE(op_name(op));
    out_.poison();
    small_[1].poison();
    run(op, {.device = kDevice, .kernel = kernel},
        {view_of(out_), small_[1].view(), view_of(x_), view_of(dy_), small_[4].view()});
    run(op, {},
        {small_[0].host_view(), small_[1].host_view(), small_[2].host_view(), small_[3].host_view(),
         small_[4].host_view()});

    const bool totals = op == Op::row_sum;
    const std::int64_t count = totals ? 1 : shape_[1];
    for (std::int64_t index = 0; const std::int64_t row : chosen_) {
      SCOPED_TRACE(concat("row ", row));
      expect_close(totals ? DType::fp32 : dtype_, count, out_.data(), row, small_[0], index++);
    }
    if (op == Op::rms_norm_backward) expect_close(dtype_, count, small_[1].view().data(), 0, small_[1], 0);
  }

 private:
  static constexpr Device kDevice = cuda_device(0);

  TensorView view_of(const Buffer& buffer) const { return {static_cast<void*>(buffer.data()), dtype_, shape_}; }

  void scatter(const Buffer& target, const GuardedTensor& sample) const {
    gpu::check(cudaMemset(target.data(), 0, static_cast<std::size_t>(target.size())), "clearing");
    const auto* source = static_cast<const std::byte*>(sample.view().data());
    for (const std::int64_t row : chosen_) {
      gpu::check(cudaMemcpy(target.data() + (row * row_bytes_), source, static_cast<std::size_t>(row_bytes_),
                            cudaMemcpyDefault),
                 "copying");
      source += row_bytes_;
    }
  }

  // Compares a row of `count` values on the device with one of the sample's on the host.
  static void expect_close(DType dtype, std::int64_t count, const void* data, std::int64_t row,
                           const GuardedTensor& sample, std::int64_t index) {
    GuardedTensor got({"result", dtype, {count}});
    got.allocate(cpu_device());
    const std::int64_t bytes = count * size_of(dtype);
    gpu::check(cudaMemcpy(got.host_view().data(), static_cast<const std::byte*>(data) + (row * bytes),
                          static_cast<std::size_t>(bytes), cudaMemcpyDefault),
               "copying");
    Expected expected({0}, count);
    read_values(sample.host_view().data(), dtype, index * count, 1, expected.row(0));
    if (count == 1) expected.term_sizes[0] = 1;  // the gradients of such a row cancel
    EXPECT_EQ(compare(got, expected, 3 * tolerance_of(dtype)).fault, "");
  }

  DType dtype_;
  Dims shape_;
  std::int64_t row_bytes_;
  std::set<std::int64_t> chosen_;
  std::deque<GuardedTensor> small_;  // in the order of Views
  Buffer out_;
  Buffer x_;
  Buffer dy_;
};

class GpuHugeRows : public GpuTest {
 protected:
  // With every kernel that takes the problem, or else the usual one.
  static void check(DType dtype, std::int64_t rows, std::int64_t columns, std::span<const Op> ops, bool every_kernel) {
    try {
      const harness::Rig rig(cuda_device(0));
      HugeProblem problem(dtype, rows, columns);
      for (const Op op : ops) {
        if (every_kernel) {
          for_each_kernel(rig, op_name(op), [&](const std::string& kernel) { problem.check(op, kernel); });
        } else {
          problem.check(op, "");
        }
      }
    } catch (const OutOfMemory& shortage) {
      GTEST_SKIP() << shortage.what();
    }
  }
};

// The backward passes of swiglu and rope find their elements as the forward passes do.
constexpr std::array kOpsOfAnyLength{Op::add,      Op::swiglu,           Op::row_sum, Op::softmax, Op::softmax_backward,
                                     Op::rms_norm, Op::rms_norm_backward};

TEST_F(GpuHugeRows, RopePast2To32Elements) { check(DType::bf16, (1 << 25) + 9, 128, std::array{Op::rope}, true); }

TEST_F(GpuHugeRows, AlignedRowsPast2To32Elements) { check(DType::bf16, (1 << 20) + 9, 4096, kOpsOfAnyLength, true); }

TEST_F(GpuHugeRows, NarrowRowsPast2To31Elements) { check(DType::bf16, (1 << 23) + 16, 256, kOpsOfAnyLength, true); }

TEST_F(GpuHugeRows, OddRowsPast2To32Elements) { check(DType::fp32, 669 * 128, 50259, kOpsOfAnyLength, true); }

TEST_F(GpuHugeRows, MoreRowsThanAGridHasBlocks) {
  check(DType::fp16, 2200000000, 1, std::array{Op::softmax, Op::softmax_backward, Op::rms_norm}, false);
}

}  // namespace
}  // namespace ridgeline::workloads
