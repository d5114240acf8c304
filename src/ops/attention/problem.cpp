#include "ops/attention/problem.h"

#include <algorithm>
#include <cmath>

#include "ridgeline/error.h"
#include "runtime/text.h"

namespace ridgeline::ops::attention {
namespace {

class Lowering {
 public:
  explicit Lowering(const Operands& operands) : operands_(operands), packed_(operands.q_offsets.has_value()) {
    check_shapes(operands.q.shape(), operands.k.shape());
    check_like("v", operands.v, "k", operands.k);
  }

  Problem forward(const AttentionOptions& options) const {
    const auto& [op, out, q, k, v, q_offsets, k_offsets] = operands_;
    if (out.shape() != q.shape()) refuse("q is ", q.shape(), " but out is ", out.shape(), "; they must be the same");
    if (!is_half(out.dtype()) || k.dtype() != q.dtype() || (q.dtype() != out.dtype() && !is_fp8(q.dtype()))) {
      refuse("q, k and out are ", q.dtype(), ", ", k.dtype(), " and ", out.dtype(),
             "; out must be fp16 or bf16, and the inputs all in its dtype or all in one fp8 dtype");
    }
    if (options.scale && !std::isfinite(*options.scale)) refuse("scale is ", *options.scale, "; it must be finite");
    const auto dim = static_cast<int>(q.shape()[-1]);
    return {.sequences = sequences(options),
            .heads = static_cast<int>(q.shape()[1]),
            .kv_heads = static_cast<int>(k.shape()[1]),
            .dim = dim,
            .score = {options.scale.value_or(1 / std::sqrt(static_cast<float>(dim)))},
            .q = matrices(q),
            .k = matrices(k),
            .v = matrices(v),
            .out = matrices(out),
            .sinks = sinks(options.sinks),
            .lse = per_query("lse", options.lse),
            .scale_q = scales("scale_q", options.scale_q, q),
            .scale_k = scales("scale_k", options.scale_k, k),
            .scale_v = scales("scale_v", options.scale_v, v)};
  }

  BackwardProblem backward(const AttentionGradients& gradients, const TensorView& dout, const TensorView& lse,
                           const AttentionBackwardOptions& options) const {
    if (is_fp8(operands_.q.dtype()))
      refuse("q is ", operands_.q.dtype(), ", which has no backward pass; use fp16 or bf16");
    const Problem problem = forward({options.causal, options.scale, options.window, options.sinks, lse});
    check_like("dout", dout, "out", operands_.out);
    check_like("dq", gradients.dq, "q", operands_.q);
    check_like("dk", gradients.dk, "k", operands_.k);
    check_like("dv", gradients.dv, "v", operands_.v);
    if (gradients.dsinks && !options.sinks) refuse("dsinks is given but sinks is not");
    if (gradients.dsinks) check_like("dsinks", *gradients.dsinks, "sinks", *options.sinks);
    return {problem,
            matrices(dout),
            per_query("dlse", options.dlse),
            matrices(gradients.dq),
            matrices(gradients.dk),
            matrices(gradients.dv),
            sinks(gradients.dsinks),
            options.deterministic};
  }

 private:
  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail<InvalidArgument>(operands_.op, ": ", parts...);
  }

  std::int64_t length_of(const Dims& shape) const { return shape[packed_ ? 0 : 2]; }

  void check_like(const char* name, const TensorView& view, const char* model_name, const TensorView& model) const {
    if (view.shape() == model.shape() && view.dtype() == model.dtype()) return;
    refuse(model_name, " is ", model.dtype(), ' ', model.shape(), " but ", name, " is ", view.dtype(), ' ',
           view.shape(), "; they must be the same");
  }

  void check_shapes(const Dims& q, const Dims& k) const {
    if (q.size() != (packed_ ? 3 : 4) || k.size() != q.size()) {
      refuse("q is ", q, " and k is ", k, "; each must be ",
             packed_ ? "[tokens, heads, dim]" : "[batch, heads, length, dim]");
    }
    if (q[-1] != k[-1] || (!packed_ && q[0] != k[0])) {
      refuse("q is ", q, " but k is ", k, "; their ", packed_ ? "" : "batch and ", "dim must be the same");
    }
    if (q[1] != k[1] && (q[1] == 0 || k[1] == 0 || q[1] % k[1] != 0)) {
      refuse("q has ", q[1], " heads but k has ", k[1], "; q's must be a multiple of k's");
    }
    if (q[-1] == 0 || q[-1] % 8 != 0 || q[-1] > kMaxDim)
      refuse("dim is ", q[-1], "; use a multiple of 8 up to ", kMaxDim);
    const std::int64_t batch = packed_ ? 1 : std::max<std::int64_t>(q[0], 1);
    if (std::max({length_of(q), length_of(k), std::int64_t{1}}) > kMaxLength / batch || q[1] > kMaxLength) {
      refuse("q is ", q, " and k is ", k, "; neither the heads nor the tokens of the whole batch may pass ",
             kMaxLength);
    }
  }

  Sequences sequences(const AttentionOptions& options) const {
    if (options.window && *options.window < 1)
      refuse("window is ", *options.window, "; it counts the query's own key, so it is 1 or more");
    if (options.window && !options.causal) refuse("a window needs causal");
    const std::int64_t count = packed_ ? operands_.q_offsets->element_count() - 1 : operands_.q.shape()[0];
    if (packed_) {
      const TensorView& offsets = *operands_.q_offsets;
      if (offsets.rank() != 1 || offsets.dtype() != DType::int32 || count < 0 || count > kMaxLength) {
        refuse("q_offsets is ", offsets.dtype(), ' ', offsets.shape(), "; it must be int32 [sequences + 1], for up to ",
               kMaxLength, " sequences");
      }
      check_like("k_offsets", *operands_.k_offsets, "q_offsets", offsets);
    }
    const auto rows = [&](const TensorView& view, const std::optional<TensorView>& offsets) {
      return Rows{static_cast<int>(length_of(view.shape())),
                  offsets ? static_cast<const int*>(offsets->data()) : nullptr};
    };
    return {static_cast<int>(count), rows(operands_.q, operands_.q_offsets), rows(operands_.k, operands_.k_offsets),
            options.causal, static_cast<int>(std::min<std::int64_t>(options.window.value_or(kMaxLength), kMaxLength))};
  }

  static std::int64_t stride(const TensorView& view, int i) { return view.shape()[i] > 1 ? view.strides()[i] : 0; }

  Heads matrices(const TensorView& view) const {
    return {view.data(),      packed_ ? 0 : stride(view, 0),
            stride(view, 1),  stride(view, packed_ ? 0 : 2),
            stride(view, -1), view.dtype()};
  }

  Heads per_query(const char* name, const std::optional<TensorView>& view) const {
    if (!view) return {};
    const Dims& q = operands_.q.shape();
    const Dims shape = packed_ ? Dims{q[1], q[0]} : Dims{q[0], q[1], q[2]};
    if (view->shape() != shape || view->dtype() != DType::fp32) {
      refuse(name, " is ", view->dtype(), ' ', view->shape(), "; it must be ", shape, " in fp32");
    }
    return {view->data(), packed_ ? 0 : stride(*view, 0), stride(*view, -2), stride(*view, -1)};
  }

  Heads sinks(const std::optional<TensorView>& view) const {
    if (!view) return {};
    const Dims shape{operands_.q.shape()[1]};
    if (view->shape() != shape || !is_half_or_fp32(view->dtype())) {
      refuse("sinks is ", view->dtype(), ' ', view->shape(), "; it must be ", shape, " in fp16, bf16 or fp32");
    }
    return {.data = view->data(), .head_stride = stride(*view, 0), .dtype = view->dtype()};
  }

  Heads scales(const char* name, const std::optional<TensorView>& view, const TensorView& input) const {
    if (!view) return {};
    if (!is_fp8(input.dtype())) refuse(name, " is for fp8 inputs, and these are ", input.dtype());
    const bool single = view->element_count() == 1;
    if (view->dtype() != DType::fp32 || (!single && view->shape() != Dims{input.shape()[1]})) {
      refuse(name, " is ", view->dtype(), ' ', view->shape(), "; it must be fp32, with one element or [",
             input.shape()[1], "]");
    }
    return {.data = view->data(), .head_stride = single ? 0 : stride(*view, 0)};
  }

  const Operands& operands_;
  bool packed_;
};

}  // namespace

Problem lower(const Operands& operands, const AttentionOptions& options) { return Lowering(operands).forward(options); }

BackwardProblem lower(const Operands& operands, const AttentionGradients& gradients, const TensorView& dout,
                      const TensorView& lse, const AttentionBackwardOptions& options) {
  return Lowering(operands).backward(gradients, dout, lse, options);
}

}  // namespace ridgeline::ops::attention
