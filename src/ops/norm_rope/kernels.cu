#include <algorithm>
#include <utility>

#include "ops/norm_rope/kernels.h"
#include "ops/norm_rope/steps.cuh"
#include "ops/steps.cuh"
#include "runtime/cuda/scratch.h"

namespace ridgeline::ops::norm_rope {
namespace {

// About twice the warps that a large card holds. More would only add to the sums for dweight.
constexpr int kEnoughItems = 4096;

template <class T, int kDim>
Operands<T, kDim> operands_of(const Problem& problem, const Context& context, int batch) {
  const Inputs& in = problem.inputs;
  const Dims& shape = in.x.shape();
  using OnCard = Share<T, kDim, WarpLanes::kCount>;
  const auto tokens = static_cast<int>(shape[0] * shape[1]);
  const auto heads = static_cast<int>(shape[2]);
  const int token_groups = ceil_div(tokens, context.device.kind == Device::Kind::cpu ? 1 : OnCard::kTeams);
  const int heads_in_item = round_up(ceil_div(heads, std::max(kEnoughItems / token_groups, 1)), batch);
  return {.x = Rows<T>::of(in.x),
          .out = Rows<T>::of(problem.out),
          .cos = Rows<T>::of(in.cos),
          .sin = Rows<T>::of(in.sin),
          .weight = static_cast<const Piece<T>*>(in.weight.data()),
          .tokens = tokens,
          .length = static_cast<int>(shape[1]),
          .token_groups = token_groups,
          .heads = heads,
          .heads_in_item = heads_in_item,
          .head_groups = ceil_div(heads, heads_in_item),
          .table_half = in.cos.shape()[2] == kDim ? OnCard::kHalf : 0,
          .eps = in.eps,
          .weight_offset = in.weight_offset};
}

// Each fold writes into the buffer that the one before it read.
template <int kDim>
void add_up(const TensorView& dweight, float* sums, float* spare, std::int64_t rows, const Context& context) {
  for (; rows > Fold<kDim>::kRun; rows = ceil_div(rows, Fold<kDim>::kRun)) {
    run_or_launch(Fold<kDim>{sums, spare, DType::fp32, rows}, Fold<kDim>::kRun, context);
    std::swap(sums, spare);
  }
  run_or_launch(Fold<kDim>{sums, dweight.data(), dweight.dtype(), rows}, Fold<kDim>::kRun, context);
}

template <class T, int kDim>
void run_steps(const Problem& problem, const Context& context) {
  if (!problem.dy) {
    const Forward<T, kDim> step{operands_of<T, kDim>(problem, context, Forward<T, kDim>::kBatch)};
    return run_or_launch(step, step.heads_in_item, context);
  }
  Backward<T, kDim> step{operands_of<T, kDim>(problem, context, Backward<T, kDim>::kBatch), Rows<T>::of(*problem.dy),
                         nullptr};
  const std::int64_t rows = problem.dweight ? step.items() : 0;
  float* spare = nullptr;
  const gpu::Scratch scratch(context, {{step.sums, rows * kDim}, {spare, ceil_div(rows, Fold<kDim>::kRun) * kDim}});
  run_or_launch(step, step.heads_in_item, context);
  if (problem.dweight) add_up<kDim>(*problem.dweight, step.sums, spare, rows, context);
}

template <class T>
void run_in(const Problem& problem, const Context& context) {
  const std::int64_t dim = problem.inputs.x.shape()[3];
  if (dim == 64) return run_steps<T, 64>(problem, context);
  if (dim == 128) return run_steps<T, 128>(problem, context);
  run_steps<T, 256>(problem, context);
}

void run(const Problem& problem, const Call& call) {
  if (problem.out.dtype() == DType::fp16) return run_in<__half>(problem, call.context);
  run_in<__nv_bfloat16>(problem, call.context);
}

}  // namespace

const KernelTable<Problem>& kernels() {
  static const KernelTable<Problem> table{{{"sm80_heads", Backend::sm80}, no_objection, run},
                                          {{"cpu", Backend::cpu}, no_objection, run}};
  return table;
}

}  // namespace ridgeline::ops::norm_rope
