#include "ops/attention/problem.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "ridgeline/error.h"
#include "runtime/shapes.h"
#include "runtime/text.h"

namespace ridgeline::ops::attention {
namespace {

class Lowering {
 public:
  explicit Lowering(const Operands& operands, std::optional<TensorView> pages = {})
      : operands_(operands), pages_(pages), packed_(operands.q_offsets.has_value()) {
    check_shapes(operands.q.shape(), operands.k.shape());
    check_values(operands.k, operands.v);
  }

  Problem forward(const AttentionOptions& options) const {
    const auto& [op, out, q, k, v, q_offsets, k_offsets, most_dim, most_v_dim] = operands_;
    if (const Dims shape = followed_by(without_last(q.shape(), 1), v.shape()[-1]); out.shape() != shape)
      refuse("q is ", q.shape(), " and v is ", v.shape(), " but out is ", out.shape(), "; it must be ", shape);
    if (!is_half(out.dtype()) || (k.dtype() != out.dtype() && !is_fp8(k.dtype())) ||
        (q.dtype() != out.dtype() && q.dtype() != k.dtype())) {
      refuse("q, k and out are ", q.dtype(), ", ", k.dtype(), " and ", out.dtype(),
             "; out must be fp16 or bf16, k in its dtype or in fp8, and q like one of the two");
    }
    if (options.scale && !std::isfinite(*options.scale)) refuse("scale is ", *options.scale, "; it must be finite");
    const auto dim = static_cast<int>(q.shape()[-1]);
    const Sequences lowered = sequences(options);
    return {.sequences = lowered,
            .heads = static_cast<int>(q.shape()[1]),
            .kv_heads = static_cast<int>(k.shape()[1]),
            .dim = dim,
            .v_dim = static_cast<int>(v.shape()[-1]),
            .score = {options.scale.value_or(1 / std::sqrt(static_cast<float>(dim)))},
            .q = matrices(q),
            .k = matrices(k),
            .v = matrices(v),
            .out = matrices(out),
            .sinks = sinks(options.sinks),
            .lse = per_query("lse", options.lse),
            .scale_q = scales("scale_q", options.scale_q, q),
            .scale_k = scales("scale_k", options.scale_k, k),
            .scale_v = scales("scale_v", options.scale_v, v),
            .modifiers = modifiers(options.score, lowered.count),
            .pages = page_table(lowered.count)};
  }

  BackwardProblem backward(const AttentionGradients& gradients, const TensorView& dout, const TensorView& lse,
                           const AttentionBackwardOptions& options) const {
    for (const auto& [name, input] : {std::pair{"q", &operands_.q}, {"k", &operands_.k}}) {
      if (is_fp8(input->dtype()))
        refuse(name, " is ", input->dtype(), ", which has no backward pass; use fp16 or bf16");
    }
    const Problem problem = forward({.causal = options.causal,
                                     .scale = options.scale,
                                     .window = options.window,
                                     .sinks = options.sinks,
                                     .lse = lse,
                                     .score = options.score});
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
            mask_gradient(gradients.dmask, options.score.mask),
            options.deterministic};
  }

 private:
  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail<InvalidArgument>(operands_.op, ": ", parts...);
  }

  std::int64_t length_of(const Dims& shape) const { return shape[shape.size() == 3 ? 0 : 2]; }

  void check_like(const char* name, const TensorView& view, const char* model_name, const TensorView& model) const {
    if (view.shape() == model.shape() && view.dtype() == model.dtype()) return;
    refuse(model_name, " is ", model.dtype(), ' ', model.shape(), " but ", name, " is ", view.dtype(), ' ',
           view.shape(), "; they must be the same");
  }

  void check_dim(const char* name, std::int64_t dim, int most) const {
    if (dim == 0 || dim > most) refuse(name, " is ", dim, "; use 1 to ", most);
  }

  void check_values(const TensorView& k, const TensorView& v) const {
    if (v.dtype() != k.dtype() || without_last(v.shape(), 1) != without_last(k.shape(), 1)) {
      refuse("k is ", k.dtype(), ' ', k.shape(), " but v is ", v.dtype(), ' ', v.shape(),
             "; they must be the same, but for their last dimension");
    }
    check_dim("v's dim", v.shape()[-1], operands_.most_v_dim);
  }

  void check_shapes(const Dims& q, const Dims& k) const {
    const char* const layout = packed_ ? "[tokens, heads, dim]" : "[batch, heads, length, dim]";
    if (q.size() != (packed_ ? 3 : 4) || k.size() != (pages_ ? 4 : q.size())) {
      if (!pages_) refuse("q is ", q, " and k is ", k, "; each must be ", layout);
      refuse("q is ", q, " and k is ", k, "; they must be ", layout, " and [pages, kv_heads, page_size, dim]");
    }
    const bool batched = !packed_ && !pages_;
    if (q[-1] != k[-1] || (batched && q[0] != k[0])) {
      refuse("q is ", q, " but k is ", k, "; their ", batched ? "batch and " : "", "dim must be the same");
    }
    if (q[1] != k[1] && (q[1] == 0 || k[1] == 0 || q[1] % k[1] != 0)) {
      refuse("q has ", q[1], " heads but k has ", k[1], "; q's must be a multiple of k's");
    }
    check_dim("dim", q[-1], operands_.most_dim);
    const std::int64_t batch = packed_ ? 1 : std::max<std::int64_t>(q[0], 1);
    if (std::max({length_of(q), pages_ ? 0 : length_of(k), std::int64_t{1}}) > kMaxLength / batch ||
        q[1] > kMaxLength) {
      refuse("q is ", q, " and k is ", k, "; neither the heads nor the tokens of the whole batch may pass ",
             kMaxLength);
    }
  }

  // How many keys a query sees on each side of its own.
  std::pair<int, int> sides(const AttentionOptions& options) const {
    const auto& [window, left, right] = std::tie(options.window, options.score.window_left, options.score.window_right);
    if (window && *window < 1) refuse("window is ", *window, "; it counts the query's own key, so it is 1 or more");
    if (window && !options.causal) refuse("a window needs causal, unless it gives both its sides");
    if (window && (left || right)) refuse("a window is given both as one number and by its sides");
    const auto limited = [&](const std::optional<std::int64_t>& side) {
      if (side && *side < 0) refuse("a side of the window is ", *side, "; it counts keys, so it is 0 or more");
      return static_cast<int>(std::min<std::int64_t>(side.value_or(kMaxLength), kMaxLength));
    };
    const int after = limited(right);
    return {limited(window ? std::optional(*window - 1) : left), options.causal ? 0 : after};
  }

  Sequences sequences(const AttentionOptions& options) const {
    const auto [left, right] = sides(options);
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
    Rows keys = rows(operands_.k, operands_.k_offsets);
    if (pages_) keys.length = packed_ ? kMaxLength : page_table(count).capacity;
    return {static_cast<int>(count), rows(operands_.q, operands_.q_offsets), keys, left, right};
  }

  Pages page_table(std::int64_t sequences) const {
    if (!pages_) return {};
    const TensorView& table = *pages_;
    const Dims& cache = operands_.k.shape();
    if (table.dtype() != DType::int32 || table.rank() != 2 || table.shape()[0] != sequences) {
      refuse("pages is ", table.dtype(), ' ', table.shape(), "; it must be [", sequences,
             ", pages_per_sequence] in int32");
    }
    if (cache[2] == 0) refuse("the cache is ", cache, "; a page must hold at least one token");
    if (std::max(table.shape()[1], std::int64_t{1}) > kMaxLength / cache[2] || cache[0] > kMaxLength) {
      refuse("the cache is ", cache, " and pages is ", table.shape(),
             "; neither the pages nor a sequence's capacity may pass ", kMaxLength);
    }
    return {{static_cast<const std::int32_t*>(table.data()), table.strides()[0], table.strides()[1]},
            static_cast<int>(cache[0]),
            static_cast<int>(cache[2] * table.shape()[1]),
            Divisor(static_cast<int>(cache[2]))};
  }

  Modifiers modifiers(const ScoreOptions& options, std::int64_t sequences) const {
    if (options.softcap && !(std::isnormal(*options.softcap) && *options.softcap > 0))
      refuse("softcap is ", *options.softcap, "; it must be positive and finite");
    Modifiers all{options.softcap ? SoftCap(*options.softcap) : SoftCap{}, slopes(options.alibi_slopes, sequences),
                  mask(options.mask), dropout(options)};
    all.mask_has_pairs = all.mask.has_vectors_of(2 * size_of(all.mask.dtype));
    return all;
  }

  Heads slopes(const std::optional<TensorView>& view, std::int64_t sequences) const {
    if (!view) return {};
    const Dims shared{operands_.q.shape()[1]};
    const Dims each{sequences, shared[0]};
    if (view->dtype() != DType::fp32 || (view->shape() != shared && view->shape() != each)) {
      refuse("alibi_slopes is ", view->dtype(), ' ', view->shape(), "; it must be ", shared, " or ", each, " in fp32");
    }
    return {view->data(), stride(*view, -2), stride(*view, -1)};
  }

  Dims scores_shape() const { return followed_by(without_last(operands_.q.shape(), 1), operands_.k.shape()[2]); }

  static Heads broadcast(const TensorView& view) {
    return {view.data(), stride(view, -4), stride(view, -3), stride(view, -2), stride(view, -1), view.dtype()};
  }

  Heads mask(const std::optional<TensorView>& view) const {
    if (!view) return {};
    if (packed_) refuse("packed sequences take no mask");
    const Dims scores = scores_shape();
    bool fits = view->rank() <= 4 && (view->dtype() == DType::uint8 || is_half_or_fp32(view->dtype()));
    for (int i = -1; fits && i >= -view->rank(); --i) fits = view->shape()[i] == 1 || view->shape()[i] == scores[i];
    if (!fits) {
      refuse("the mask is ", view->dtype(), ' ', view->shape(), "; it must broadcast to ", scores,
             ", and be boolean, fp16, bf16 or fp32");
    }
    return view->element_count() == 0 ? Heads{} : broadcast(*view);
  }

  Heads mask_gradient(const std::optional<TensorView>& view, const std::optional<TensorView>& mask) const {
    if (!view) return {};
    if (!mask || mask->dtype() == DType::uint8) refuse("dmask is given, but no mask that is added");
    check_like("dmask", *view, "the mask", *mask);
    const Dims scores = scores_shape();
    if (view->rank() < 2 || view->shape()[-2] != scores[2] || view->shape()[-1] != scores[3] || scores[1] == 0)
      refuse("the mask is ", view->shape(), "; for a gradient it needs a head, and each query and key of ", scores);
    return view->element_count() == 0 ? Heads{} : broadcast(*view);
  }

  Dropout dropout(const ScoreOptions& options) const {
    const auto& seed = options.dropout_seed;
    if (!(options.dropout >= 0 && options.dropout <= 1)) refuse("dropout is ", options.dropout, "; use 0 to 1");
    if (options.dropout > 0 && !seed) refuse("dropout needs dropout_seed");
    if (!seed) return {};
    if (seed->dtype() != DType::int32 || seed->shape() != Dims{2})
      refuse("dropout_seed is ", seed->dtype(), ' ', seed->shape(), "; it must be [2] in int32");
    return Dropout::of(options.dropout, static_cast<const std::int32_t*>(seed->data()), seed->strides()[0]);
  }

  // Zero for a dimension that broadcasts.
  static std::int64_t stride(const TensorView& view, int i) {
    return i >= -view.rank() && view.shape()[i] > 1 ? view.strides()[i] : 0;
  }

  static Heads matrices(const TensorView& view) {
    if (view.rank() == 4) return broadcast(view);
    return {view.data(), 0, stride(view, 1), stride(view, 0), stride(view, 2), view.dtype()};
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
  std::optional<TensorView> pages_;
  bool packed_;
};

}  // namespace

Problem lower(const Operands& operands, const AttentionOptions& options) {
  return Lowering(operands, options.pages).forward(options);
}

BackwardProblem lower(const Operands& operands, const AttentionGradients& gradients, const TensorView& dout,
                      const TensorView& lse, const AttentionBackwardOptions& options) {
  return Lowering(operands).backward(gradients, dout, lse, options);
}

}  // namespace ridgeline::ops::attention
