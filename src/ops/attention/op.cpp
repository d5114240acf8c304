#include "ridgeline/attention.h"

#include <cmath>

#include "ops/attention/kernels.h"
#include "ops/attention/offsets.h"
#include "runtime/arguments.h"
#include "runtime/cuda/device.h"

namespace ridgeline {
namespace {

using ops::attention::kKeys;
using ops::attention::Operands;
using ops::attention::SpareOutputs;

template <class Problem>
void run(const Context& context, const Operands& operands, const KernelTable<Problem>& table, Problem problem,
         const SpareOutputs& outputs) {
  if (problem.heads == 0) return;
  const Call call{context, gpu::supported_facts_of(context)};
  const auto& kernel = choose_kernel(operands.op, table, problem, call);
  const gpu::DeviceGuard guard(context.device);
  const ops::attention::CheckedOffsets offsets(operands, outputs, problem.sequences, context);
  run_kernel(kernel, problem, call);
  spoil_sequences_without_pages(problem, context);
}

void forward(const Context& context, const Operands& operands, const AttentionOptions& options) {
  const ops::attention::Problem problem = lower(operands, options);
  const auto& [op, out, q, k, v, q_offsets, k_offsets, most_dim, most_v_dim] = operands;
  ops::check_memory(op, context.device, {{"out", out}, {"lse", options.lse}},
                    {{"q", q},
                     {"k", k},
                     {"v", v},
                     {"q_offsets", q_offsets},
                     {"k_offsets", k_offsets},
                     {"sinks", options.sinks},
                     {"scale_q", options.scale_q},
                     {"scale_k", options.scale_k},
                     {"scale_v", options.scale_v},
                     {"pages", options.pages},
                     {"alibi_slopes", options.score.alibi_slopes},
                     {"mask", options.score.mask},
                     {"dropout_seed", options.score.dropout_seed}});
  if (out.element_count() == 0) return;
  const ops::attention::Extents extents = problem.out_extents();
  run(context, operands, ops::attention::kernels(context.batch_invariant), problem,
      {{{problem.out, extents},
        {.tensor = problem.lse, .extents = {1, extents.heads, extents.length, 1}, .value = -INFINITY}}});
}

void backward(const Context& context, const Operands& operands, const AttentionGradients& gradients,
              const TensorView& dout, const TensorView& lse, const AttentionBackwardOptions& options) {
  const ops::attention::BackwardProblem problem = lower(operands, gradients, dout, lse, options);
  const auto& [op, out, q, k, v, q_offsets, k_offsets, most_dim, most_v_dim] = operands;
  ops::check_memory(op, context.device,
                    {{"dq", gradients.dq},
                     {"dk", gradients.dk},
                     {"dv", gradients.dv},
                     {"dsinks", gradients.dsinks},
                     {"dmask", gradients.dmask}},
                    {{"dout", dout},
                     {"out", out},
                     {"lse", lse},
                     {"q", q},
                     {"k", k},
                     {"v", v},
                     {"q_offsets", q_offsets},
                     {"k_offsets", k_offsets},
                     {"sinks", options.sinks},
                     {"dlse", options.dlse},
                     {"alibi_slopes", options.score.alibi_slopes},
                     {"mask", options.score.mask},
                     {"dropout_seed", options.score.dropout_seed}});
  run(context, operands, ops::attention::backward_kernels(), problem,
      {{{problem.dq, problem.q_extents()},
        {problem.dk, problem.k_extents(), kKeys},
        {problem.dv, problem.v_extents(), kKeys}}});
}

}  // namespace

void attention(const Context& context, const TensorView& out, const TensorView& q, const TensorView& k,
               const TensorView& v, const AttentionOptions& options) {
  if (options.pages) fail<InvalidArgument>("attention: only attention_packed and attention_decode take pages");
  forward(context, {"attention", out, q, k, v}, options);
}

void attention_packed(const Context& context, const TensorView& out, const TensorView& q, const TensorView& k,
                      const TensorView& v, const TensorView& q_offsets, const TensorView& k_offsets,
                      const AttentionOptions& options) {
  forward(context, {"attention_packed", out, q, k, v, q_offsets, k_offsets}, options);
}

void attention_backward(const Context& context, const AttentionGradients& gradients, const TensorView& dout,
                        const TensorView& out, const TensorView& lse, const TensorView& q, const TensorView& k,
                        const TensorView& v, const AttentionBackwardOptions& options) {
  backward(context, {"attention_backward", out, q, k, v}, gradients, dout, lse, options);
}

void attention_packed_backward(const Context& context, const AttentionGradients& gradients, const TensorView& dout,
                               const TensorView& out, const TensorView& lse, const TensorView& q, const TensorView& k,
                               const TensorView& v, const TensorView& q_offsets, const TensorView& k_offsets,
                               const AttentionBackwardOptions& options) {
  backward(context, {"attention_packed_backward", out, q, k, v, q_offsets, k_offsets}, gradients, dout, lse, options);
}

}  // namespace ridgeline
