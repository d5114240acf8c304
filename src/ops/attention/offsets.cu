#include <algorithm>

#include "kernel/launch_order.cuh"
#include "ops/attention/offsets.h"
#include "ridgeline/error.h"
#include "runtime/cuda/device.h"
#include "runtime/cuda/launch.h"
#include "runtime/text.h"

namespace ridgeline::ops::attention {
namespace {

constexpr int kThreads = 256;

struct GivenOffsets {
  const int* data;
  std::int64_t stride;
  int tokens;

  RIDGELINE_HOST_DEVICE int at(int i) const { return data[i * stride]; }
  RIDGELINE_HOST_DEVICE bool is_valid(int i) const { return at(i) >= (i == 0 ? 0 : at(i - 1)) && at(i) <= tokens; }
};

struct Parameters {
  GivenOffsets given[kSides];
  SpareOutputs outputs;
  int entries;
  int* copy;  // [kSides, entries]
};

// The work of one of `threads`.
RIDGELINE_HOST_DEVICE void copy_and_fill(const Parameters& parameters, bool valid, int thread, int threads) {
  const auto checked = [&](int side, int i) { return valid ? parameters.given[side].at(i) : 0; };
  for (int side = 0; side < kSides; ++side) {
    for (int i = thread; i < parameters.entries; i += threads)
      parameters.copy[(side * parameters.entries) + i] = checked(side, i);
  }
  for (const auto& [tensor, extents, side, value] : parameters.outputs) {
    if (tensor.data == nullptr) continue;
    const int begin = checked(side, 0);
    const int used = checked(side, parameters.entries - 1) - begin;
    const std::int64_t elements = std::int64_t{extents.length - used} * extents.heads * extents.dim;
    for (std::int64_t i = thread; i < elements; i += threads) {
      const std::int64_t line = i / extents.dim;
      const auto spare = static_cast<int>(line / extents.heads);
      const std::int64_t start =
          tensor.offset(0, static_cast<int>(line % extents.heads), spare < begin ? spare : spare + used);
      tensor.store(start + (i % extents.dim * tensor.column_stride), valid ? value : NAN);
    }
  }
}

// Each block checks all the offsets, so none waits for another.
__global__ void __launch_bounds__(kThreads) attention_check_offsets(const __grid_constant__ Parameters parameters) {
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();
  bool valid = true;
  for (auto i = static_cast<int>(threadIdx.x); i < parameters.entries; i += kThreads) {
    for (const GivenOffsets& given : parameters.given) valid &= given.is_valid(i);
  }
  valid = __syncthreads_and(static_cast<int>(valid)) != 0;
  copy_and_fill(parameters, valid, static_cast<int>((blockIdx.x * kThreads) + threadIdx.x),
                static_cast<int>(gridDim.x * kThreads));
}

void check_on_host(const char* op, const char* name, const GivenOffsets& given, int entries) {
  for (int i = 0; i < entries; ++i) {
    if (given.is_valid(i)) continue;
    fail<InvalidArgument>(op, ": ", name, '[', i, "] is ", given.at(i),
                          "; offsets may not decrease, and must lie from 0 to ", given.tokens);
  }
}

}  // namespace

CheckedOffsets::CheckedOffsets(const Operands& operands, const SpareOutputs& outputs, Sequences& sequences,
                               const Context& context) {
  if (!sequences.packed()) return;
  const int entries = sequences.count + 1;
  Parameters parameters{{{sequences.queries.offsets, operands.q_offsets->strides()[0], sequences.queries.length},
                         {sequences.keys.offsets, operands.k_offsets->strides()[0], sequences.keys.length}},
                        outputs,
                        entries,
                        nullptr};
  scratch_ = {context, {{parameters.copy, std::int64_t{kSides} * entries}}};
  if (context.device.kind == Device::Kind::cpu) {
    check_on_host(operands.op, "q_offsets", parameters.given[kQueries], entries);
    check_on_host(operands.op, "k_offsets", parameters.given[kKeys], entries);
    copy_and_fill(parameters, /*valid=*/true, 0, 1);
  } else {
    gpu::launch(attention_check_offsets, {static_cast<unsigned>(gpu::facts_of(context.device).sm_count), kThreads},
                context, parameters);
  }
  sequences.queries.offsets = parameters.copy;
  sequences.keys.offsets = parameters.copy + entries;
}

}  // namespace ridgeline::ops::attention
