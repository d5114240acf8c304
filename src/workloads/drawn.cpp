#include "workloads/drawn.h"

namespace ridgeline::workloads {
namespace {

using enum DType;

DType draw_result_dtype(const Dice& dice) { return dice.pick(fp16, bf16, fp32); }
Scaling draw_scaling(const Dice& dice) { return dice.pick(Scaling::none, Scaling::per_tensor, Scaling::per_line); }

Layout draw_layout(const Dice& dice, bool tidy) {
  if (tidy) return {.column_major = dice.one_in(2), .padding = 16 * dice(0, 1), .batch_padding = 16 * dice(0, 1)};
  return {.column_major = dice.one_in(2),
          .step = dice.one_in(4) ? dice.pick(2, -1) : 1,
          .padding = dice(0, 3),
          .batch_padding = dice(0, 1),
          .reversed = dice.one_in(6),
          .misalignment = dice(0, 3)};
}

Dims draw_rows_shape(const Dice& dice, int most_bits) {
  const std::int64_t columns = dice(1, std::int64_t{1} << dice(0, most_bits - 3)) * (dice.one_in(2) ? 8 : 1);
  const std::int64_t rows = dice(1, 1 + ((std::int64_t{1} << dice(10, most_bits)) / columns));
  return dice.one_in(3) ? Dims{dice(1, 3), rows, columns} : Dims{rows, columns};
}

Layout draw_rows_layout(const Dice& dice) {
  return {.column_major = dice.one_in(10),
          .step = dice.one_in(10) ? -2 : 1,
          .padding = dice.one_in(2) ? 0 : dice(0, 16),
          .batch_padding = 4 * dice(0, 2),
          .reversed = dice.one_in(6),
          .misalignment = dice.one_in(3) ? dice(0, 7) : 0};
}

// Returns the number of rows, of which the last may belong to no sequence.
std::int64_t draw_offsets(const Dice& dice, std::int64_t sequences, std::int64_t longest, std::vector<int>& offsets) {
  offsets = {0};
  while (std::ssize(offsets) <= sequences)
    offsets.push_back(offsets.back() + static_cast<int>(dice.one_in(5) ? 0 : dice(1, longest)));
  return offsets.back() + dice(0, 1);
}

template <class Problem, class Draw>
DrawnCases drawn_by(const char* op, Draw draw) {
  return {op, [draw](const Dice& dice, bool large) {
            const auto spec = draw(dice, large);
            return EdgeCase{text_of(spec), [spec] { return std::make_unique<Problem>(spec); }};
          }};
}

// Mostly the usual limit. The reference is slow beyond it, but only there does a block take several tiles.
std::int64_t limit_from(const Dice& dice, std::int64_t usual) { return dice.one_in(8) ? 4 * usual : usual; }

}  // namespace

MatmulSpec draw_matmul(const Dice& dice, std::int64_t longest) {
  const bool tidy = dice.one_in(2);  // so that TMA can address it
  const auto extent = [&] { return tidy ? 16 * dice(1, longest / 16) : dice(0, longest >> dice(0, 4)); };
  MatmulSpec spec{
      .m = extent(), .n = extent(), .k = extent(), .a = dice.pick(fp16, bf16, e4m3, e5m2, fp32, fp64, int8)};
  if (size_of(spec.a) == 1 && spec.a != int8) spec.b = dice.pick(e4m3, e5m2);
  spec.a_layout = draw_layout(dice, tidy);
  spec.b_layout = draw_layout(dice, tidy);
  spec.out_layout = draw_layout(dice, tidy);
  for (std::int64_t rank = dice.one_in(2) ? dice(1, 3) : 0; rank > 0; --rank) {
    const std::int64_t count = dice(1, 3);
    spec.a_batch.push_back(dice.one_in(3) ? 1 : count);
    spec.b_batch.push_back(dice.one_in(2) ? 1 : count);
  }
  if (spec.a == fp64) {
    spec.out = fp64;
    if (dice.one_in(2)) spec.bias = fp64;
    return spec;
  }
  if (spec.a == int8 && dice.one_in(2)) {
    spec.out = int32;
    return spec;
  }
  spec.out = draw_result_dtype(dice);
  spec.scale_a = draw_scaling(dice);
  spec.scale_b = draw_scaling(dice);
  if (spec.a == int8 && spec.out == fp16) spec.scale_a = Scaling::per_line;  // or the sums would overflow it
  if (dice.one_in(2)) spec.bias = draw_result_dtype(dice);
  spec.batched_vectors = dice.one_in(2);
  spec.activation = static_cast<Activation>(dice.one_in(2) ? 0 : dice(1, 4));
  spec.accumulation = dice.one_in(2) ? Accumulation::fast : Accumulation::exact;
  spec.allow_tf32 = dice.one_in(2);
  return spec;
}

RowsSpec draw_rows(const Dice& dice, RowOp op, int most_bits) {
  RowsSpec spec{.op = op,
                .shape = draw_rows_shape(dice, most_bits),
                .dtype = dice.pick(DType::fp16, DType::bf16, DType::fp32),
                .residual = dice.one_in(2),
                .sum = dice.one_in(2),
                .fp32_weight = dice.one_in(3),
                .values = {.mean = 1, .deviation = 3}};
  if (is_rope(op)) spec.shape[-1] *= 2;
  spec.x_layout = spec.input_layout = spec.output_layout = draw_rows_layout(dice);
  if (dice.one_in(4)) spec.x_layout = draw_rows_layout(dice);
  if (dice.one_in(8)) spec.output_layout = draw_rows_layout(dice);
  if (dice.one_in(8)) spec.weight_layout = draw_rows_layout(dice);
  return spec;
}

AttentionSpec draw_attention(const Dice& dice, std::int64_t longest) {
  const bool backward = dice.one_in(2);
  AttentionSpec spec{.kv_heads = dice(1, 2),
                     .queries = dice(1, longest),
                     .keys = dice(1, longest),
                     .dim = 8 * dice(1, 32 >> dice(0, 2)),
                     .dtype = backward ? dice.pick(fp16, bf16) : dice.pick(fp16, bf16, e4m3, e5m2),
                     .causal = !dice.one_in(3),
                     .pass = backward ? AttentionPass::backward : AttentionPass::forward,
                     .deterministic = backward && dice.one_in(2)};
  spec.heads = spec.kv_heads * dice(1, 3);
  if (spec.causal && dice.one_in(2)) spec.window = dice(1, longest);
  if (dice.one_in(3)) spec.sinks = dice.pick(bf16, fp32);
  if (dice.one_in(3)) {
    const std::int64_t sequences = dice(1, 3);
    spec.queries = draw_offsets(dice, sequences, longest, spec.q_offsets);
    spec.keys = draw_offsets(dice, sequences, longest, spec.k_offsets);
  } else {
    spec.batch = dice(1, 2);
    spec.heads_inside = dice.one_in(2);
  }
  return spec;
}

DecodeSpec draw_decode(const Dice& dice, std::int64_t longest) {
  DecodeSpec spec{.batch = dice(1, 5),
                  .kv_heads = dice(1, 3),
                  .queries = dice.one_in(2) ? 1 : dice(2, 6),
                  .spare = dice(0, 20),
                  .dim = 8 * dice(1, 32 >> dice(0, 2)),
                  .dtype = dice.one_in(2) ? DType::fp16 : DType::bf16,
                  .page_size = dice.one_in(3) ? 0 : dice(1, 40),
                  .heads_inside = dice.one_in(2)};
  spec.heads = spec.kv_heads * dice(1, 6);
  while (std::ssize(spec.lengths) < spec.batch) spec.lengths.push_back(dice(0, dice.one_in(3) ? 3 : longest));
  if (dice.one_in(3)) spec.window = dice(1, longest);
  if (dice.one_in(3)) spec.sinks = dice.one_in(2) ? DType::bf16 : DType::fp32;
  spec.lse = spec.sinks.has_value();
  return spec;
}

MoeSpec draw_moe(const Dice& dice, std::int64_t most_tokens, std::int64_t most_blocks) {
  const auto any_float = [&] { return dice.pick(fp16, bf16, fp32); };
  MoeSpec spec{.experts = {.format = kMoeFormats.at(dice(0, 3)),
                           .count = dice(1, 6),
                           .width = 32 * dice(2, most_blocks),
                           .hidden = 32 * dice(2, most_blocks),
                           .gate_order = dice.one_in(2) ? GateOrder::stacked : GateOrder::interleaved,
                           .biases = dice.one_in(3) ? std::nullopt : std::optional(any_float()),
                           .scaled = static_cast<Scaled>(dice(0, 3))},
               .tokens = dice(0, dice.one_in(2) ? 3 : most_tokens),
               .top_k = dice(1, 8 >> dice(0, 2)),
               .first_expert = dice.one_in(2) ? 0 : dice(1, 9),
               .swiglu = dice.one_in(3) ? Swiglu::plain() : Swiglu{},
               .out = any_float()};
  if (dice.one_in(3)) spec.layout = {.column_major = dice.one_in(3), .padding = dice(0, 9), .misalignment = dice(0, 9)};
  if (dice.one_in(2)) {
    spec.routed = std::max(spec.first_expert + spec.experts.count + dice(0, 3), spec.top_k);
    spec.router_bias = dice.one_in(2) ? 0 : 1;
    return spec;
  }
  spec.bad_ids = dice.one_in(2);
  spec.route_weights = any_float();
  if (spec.experts.format.activations == e4m3 && dice.one_in(2)) {
    spec.x = e4m3;
    spec.x_scaled = dice.one_in(2) ? Scaled::tensor : Scaled::row;
  }
  return spec;
}

void add_drawn_cases(Catalog& catalog) {
  catalog.drawn_cases = {
      drawn_by<MatmulWorkload>(
          "matmul", [](const Dice& dice, bool large) { return draw_matmul(dice, large ? limit_from(dice, 700) : 96); }),
      drawn_by<RowsWorkload>("rows",
                             [](const Dice& dice, bool large) {
                               const RowOp op = ops::rows::kOps.at(dice(0, ops::rows::kOps.size() - 1));
                               return draw_rows(dice, op, large ? 20 : 14);
                             }),
      drawn_by<AttentionWorkload>(
          "attention",
          [](const Dice& dice, bool large) { return draw_attention(dice, large ? limit_from(dice, 400) : 40); }),
      drawn_by<DecodeWorkload>(
          "attention_decode",
          [](const Dice& dice, bool large) { return draw_decode(dice, large ? limit_from(dice, 2000) : 150); }),
      drawn_by<MoeWorkload>("moe", [](const Dice& dice, bool large) {
        return large ? draw_moe(dice, limit_from(dice, 300), 12) : draw_moe(dice, 10, 4);
      })};
}

}  // namespace ridgeline::workloads
