#include "ops/cross_entropy/problem.h"

#include <algorithm>
#include <cmath>

#include "ridgeline/error.h"
#include "runtime/text.h"

namespace ridgeline::ops::cross_entropy {

void check_settings(std::string_view op, std::int64_t classes, const CrossEntropyOptions& options) {
  if (classes < 1 || classes > 1 << 30)
    fail<InvalidArgument>(op, ": there are ", classes, " classes; it takes 1 to 2^30");
  if (std::isnan(options.label_smoothing) || options.label_smoothing < 0 || options.label_smoothing > 1) {
    fail<InvalidArgument>(op, ": label_smoothing is ", options.label_smoothing, "; it must be from 0 to 1");
  }
  if (options.softcap && (!std::isnormal(*options.softcap) || *options.softcap < 0)) {
    fail<InvalidArgument>(op, ": softcap is ", *options.softcap, "; it must be finite and positive");
  }
  if (!std::isfinite(options.z_loss) || options.z_loss < 0) {
    fail<InvalidArgument>(op, ": z_loss is ", options.z_loss, "; it must be finite and not negative");
  }
}

void check_targets(std::string_view op, Device device, const Problem& problem) {
  if (device.kind != Device::Kind::cpu) return;
  for (std::int64_t token = 0; token < problem.tokens; ++token) {
    const int target = *problem.at<int>(problem.target, token);
    if (target == problem.ignore_index || (target >= 0 && target < problem.classes)) continue;
    fail<InvalidArgument>(op, ": the target of token ", token, " is ", target, "; it must be from 0 to ",
                          problem.classes - 1, ", or ignore_index, which is ", problem.ignore_index);
  }
}

Problem lower(const Tensors& tensors, const CrossEntropyOptions& options) {
  const int rank = tensors.target.rank();
  const auto operand_of = [rank](const std::optional<TensorView>& view) {
    if (!view) return Operand{};
    Operand operand{.data = view->data(), .step = view->rank() > rank ? view->strides()[rank] : 0};
    std::copy_n(view->strides().begin(), rank, operand.strides.begin());
    return operand;
  };
  Problem problem{.tokens = tensors.target.element_count(),
                  .classes = static_cast<int>(tensors.logits.shape()[-1]),
                  .rank = rank,
                  .dtype = tensors.logits.dtype(),
                  .logits = operand_of(tensors.logits),
                  .target = operand_of(tensors.target),
                  .losses = operand_of(tensors.losses),
                  .statistics = operand_of(tensors.statistics),
                  .dlosses = operand_of(tensors.dlosses),
                  .dlogits = operand_of(tensors.dlogits),
                  .ignore_index = options.ignore_index,
                  .smoothing = options.label_smoothing,
                  .softcap = options.softcap.value_or(0),
                  .z_loss = options.z_loss};
  std::ranges::copy(tensors.target.shape(), problem.extents.begin());
  return problem;
}

}  // namespace ridgeline::ops::cross_entropy
