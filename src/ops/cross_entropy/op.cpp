#include "ridgeline/cross_entropy.h"

#include "ops/cross_entropy/kernels.h"
#include "runtime/cuda/device.h"
#include "runtime/elements.h"
#include "runtime/shapes.h"

namespace ridgeline {
namespace {

namespace loss = ops::cross_entropy;

void run(const char* op, const Context& context, const loss::Tensors& tensors, const CrossEntropyOptions& options,
         std::initializer_list<ops::Argument> outputs, std::initializer_list<ops::Argument> inputs) {
  const ops::Argument logits{"logits", tensors.logits};
  const DType dtype = tensors.logits.dtype();
  const Dims& shape = tensors.logits.shape();
  if (!is_half_or_fp32(dtype)) fail<InvalidArgument>(op, ": logits is ", dtype, "; it must be fp16, bf16 or fp32");
  if (shape.empty()) fail<InvalidArgument>(op, ": logits has no dimensions; the classes must be its last");
  const Dims tokens = without_last(shape, 1);
  ops::require(op, {"target", tensors.target}, DType::int32, tokens, logits);
  ops::require(op, {"losses", tensors.losses}, DType::fp32, tokens, logits);
  ops::require(op, {"statistics", tensors.statistics}, DType::fp32, followed_by(tokens, 2), logits);
  ops::require(op, {"dlosses", tensors.dlosses}, DType::fp32, tokens, logits);
  ops::require(op, {"dlogits", tensors.dlogits}, dtype, shape, logits);
  loss::check_settings(op, shape[-1], options);
  const Call call{context, gpu::supported_facts_of(context)};
  ops::check_memory(op, context.device, outputs, inputs);

  const loss::Problem problem = loss::lower(tensors, options);
  if (problem.tokens == 0) return;
  loss::check_targets(op, context.device, problem);
  const auto& kernel = choose_kernel(op, loss::kernels(), problem, call);
  const gpu::DeviceGuard guard(context.device);
  run_kernel(kernel, problem, call);
}

}  // namespace

void cross_entropy(const Context& context, const TensorView& losses, const TensorView& statistics,
                   const TensorView& logits, const TensorView& target, const CrossEntropyOptions& options) {
  run("cross_entropy", context, {.logits = logits, .target = target, .losses = losses, .statistics = statistics},
      options, {{"losses", losses}, {"statistics", statistics}}, {{"logits", logits}, {"target", target}});
}

void cross_entropy_backward(const Context& context, const TensorView& dlogits, const TensorView& dlosses,
                            const TensorView& statistics, const TensorView& logits, const TensorView& target,
                            const CrossEntropyOptions& options) {
  run("cross_entropy_backward", context,
      {.logits = logits, .target = target, .statistics = statistics, .dlosses = dlosses, .dlogits = dlogits}, options,
      {{"dlogits", dlogits}},
      {{"dlosses", dlosses}, {"statistics", statistics}, {"logits", logits}, {"target", target}});
}

}  // namespace ridgeline
