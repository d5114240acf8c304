#include "ridgeline/attention_decode.h"

#include "ops/attention/decode/kernels.h"
#include "runtime/arguments.h"
#include "runtime/cuda/device.h"

namespace ridgeline {

void attention_decode(const Context& context, const TensorView& out, const TensorView& q, const TensorView& k_cache,
                      const TensorView& v_cache, const TensorView& lengths, const AttentionDecodeOptions& options) {
  namespace decode = ops::attention::decode;
  const decode::Problem problem = decode::lower(out, q, k_cache, v_cache, lengths, options);
  const Call call{context, gpu::supported_facts_of(context)};
  ops::check_memory("attention_decode", context.device, {{"out", out}, {"lse", options.lse}},
                    {{"q", q},
                     {"k_cache", k_cache},
                     {"v_cache", v_cache},
                     {"lengths", lengths},
                     {"starts", options.starts},
                     {"pages", options.pages},
                     {"sinks", options.sinks},
                     {"scale_k", options.scale_k},
                     {"scale_v", options.scale_v},
                     {"alibi_slopes", options.score.alibi_slopes}});
  if (out.element_count() == 0) return;

  const auto& kernel = choose_kernel("attention_decode", decode::kernels(), problem, call);
  const gpu::DeviceGuard guard(context.device);
  run_kernel(kernel, problem, call);
}

}  // namespace ridgeline
