#include "ridgeline/matmul.h"

#include "ops/linear/block_scales.h"
#include "ops/matmul/kernels.h"
#include "ops/matmul/long_sums.h"
#include "ops/matmul/lowering.h"
#include "runtime/arguments.h"
#include "runtime/cuda/device.h"

namespace ridgeline {

void matmul(const Context& context, const TensorView& out, const TensorView& a, const TensorView& b,
            const MatmulOptions& options) {
  const bool in_blocks = ops::linear::has_block_scales(a, b, options);
  ops::matmul::validate(out, a, b, options, in_blocks);
  const Call call{context, gpu::supported_facts_of(context)};
  ops::check_memory(
      "matmul", context.device, {{"out", out}},
      {{"a", a}, {"b", b}, {"bias", options.bias}, {"scale_a", options.scale_a}, {"scale_b", options.scale_b}});
  if (in_blocks) return ops::linear::matmul_with_block_scales(context, out, a, b, options);
  if (out.element_count() == 0) return;

  MatmulOptions permitted = options;
  if (context.batch_invariant) permitted.accumulation = Accumulation::exact;  // only some tiles have the fast kind
  const ops::matmul::Lowering problems(out, a, b, permitted);
  const auto& table = context.batch_invariant ? ops::matmul::invariant_kernels() : ops::matmul::kernels();
  const auto kernel_for = [&](const ops::matmul::Problem& problem) -> const auto& {
    return choose_kernel("matmul", table, problem, call);
  };
  // The problems can differ in alignment, and a refusal must come before anything is written.
  for (std::int64_t i = 1; i < problems.size(); ++i) kernel_for(problems[i]);

  const gpu::DeviceGuard guard(context.device);
  const auto run = [&](const ops::matmul::Problem& problem) { run_kernel(kernel_for(problem), problem, call); };
  for (std::int64_t i = 0; i < problems.size(); ++i) {
    const ops::matmul::Problem problem = problems[i];
    if (may_wrap(problem)) {
      run_in_pieces(problem, context, run);
    } else {
      run(problem);
    }
  }
}

}  // namespace ridgeline
