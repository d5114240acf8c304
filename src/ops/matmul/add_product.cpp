#include "ops/matmul/add_product.h"

#include <algorithm>

#include "ops/matmul/lowering.h"
#include "ops/matmul/operands.h"
#include "ops/matmul/sm90/launch.h"
#include "ops/rows/kernels.h"
#include "runtime/cuda/device.h"
#include "runtime/cuda/scratch.h"
#include "runtime/slice.h"

namespace ridgeline::ops::matmul {
namespace {

// TMA adds each tile as it stores it.
bool try_in_epilogue(const Context& context, const TensorView& out, const TensorView& a, const TensorView& b) {
  const DeviceFacts& device = gpu::supported_facts_of(context);
  if (!device.runs(Backend::sm90) || !permits(context, {"sm90_wgmma", Backend::sm90})) return false;
  Problem problem = with_row_major_output(Lowering(out, a, b, {})[0]);
  problem.adds = true;
  if (!map_output(problem) || std::max({problem.m, problem.n, problem.k}) > sm90::kMaxExtent) return false;
  const auto plan = sm90::best_plan(sm90::shape_of(problem), device);
  if (plan) sm90::run_plan(problem, *plan, context);
  return plan.has_value();
}

}  // namespace

void add_product(const Context& context, const TensorView& out, const TensorView& a, const TensorView& b,
                 bool allow_tf32) {
  if (out.element_count() == 0 || a.element_count() == 0 || try_in_epilogue(context, out, a, b)) return;
  constexpr std::int64_t kScratchBytes = std::int64_t{64} << 20;
  const std::int64_t row_bytes = out.shape()[1] * size_of(out.dtype());
  const std::int64_t rows = std::min(out.shape()[0], round_up(ceil_div(kScratchBytes, row_bytes), 256));
  std::byte* memory = nullptr;
  const gpu::Scratch scratch(context, {{memory, rows * row_bytes}});
  for (std::int64_t first = 0; first < out.shape()[0]; first += rows) {
    const TensorView part = slice_of(out, first, rows);
    const TensorView product(memory, out.dtype(), part.shape());
    ridgeline::matmul(context, product, slice_of(a, first, rows), b, {.allow_tf32 = allow_tf32});
    Context any_kernel = context;
    any_kernel.backend = Backend::automatic;
    any_kernel.batch_invariant = false;  // an elementwise sum always is
    rows::add_to(any_kernel, part, product);
  }
}

}  // namespace ridgeline::ops::matmul
