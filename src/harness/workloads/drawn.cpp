#include "harness/workloads/drawn.h"

namespace ridgeline::workloads {
namespace {

using enum DType;

DType draw_result_dtype(const Random& random) { return random.pick(fp16, bf16, fp32); }
Scaling draw_scaling(const Random& random) {
  return random.pick(Scaling::none, Scaling::per_tensor, Scaling::per_line);
}

Layout draw_layout(const Random& random, bool tidy) {
  if (tidy) return {.column_major = random.one_in(2), .padding = 16 * random(0, 1), .batch_padding = 16 * random(0, 1)};
  return {.column_major = random.one_in(2),
          .step = random.one_in(4) ? random.pick(2, -1) : 1,
          .padding = random(0, 3),
          .batch_padding = random(0, 1),
          .reversed = random.one_in(6),
          .misalignment = random(0, 3)};
}

Dims draw_rows_shape(const Random& random, int most_bits) {
  const std::int64_t columns = random(1, std::int64_t{1} << random(0, most_bits - 3)) * (random.one_in(2) ? 8 : 1);
  const std::int64_t rows = random(1, 1 + ((std::int64_t{1} << random(10, most_bits)) / columns));
  return random.one_in(3) ? Dims{random(1, 3), rows, columns} : Dims{rows, columns};
}

Layout draw_rows_layout(const Random& random) {
  return {.column_major = random.one_in(10),
          .step = random.one_in(10) ? -2 : 1,
          .padding = random.one_in(2) ? 0 : random(0, 16),
          .batch_padding = 4 * random(0, 2),
          .reversed = random.one_in(6),
          .misalignment = random.one_in(3) ? random(0, 7) : 0};
}

// Mostly the usual limit. The reference is slow beyond it, but only there does a block take several tiles.
std::int64_t limit_from(const Random& random, std::int64_t usual) { return random.one_in(8) ? 4 * usual : usual; }

}  // namespace

MatmulSpec draw_matmul(const Random& random, std::int64_t longest) {
  const bool tidy = random.one_in(2);  // so that TMA can address it
  const auto extent = [&] { return tidy ? 16 * random(1, longest / 16) : random(0, longest >> random(0, 4)); };
  MatmulSpec spec{
      .m = extent(), .n = extent(), .k = extent(), .a = random.pick(fp16, bf16, e4m3, e5m2, fp32, fp64, int8)};
  if (size_of(spec.a) == 1 && spec.a != int8) spec.b = random.pick(e4m3, e5m2);
  spec.a_layout = draw_layout(random, tidy);
  spec.b_layout = draw_layout(random, tidy);
  spec.out_layout = draw_layout(random, tidy);
  for (std::int64_t rank = random.one_in(2) ? random(1, 3) : 0; rank > 0; --rank) {
    const std::int64_t count = random(1, 3);
    spec.a_batch.push_back(random.one_in(3) ? 1 : count);
    spec.b_batch.push_back(random.one_in(2) ? 1 : count);
  }
  if (spec.a == fp64) {
    spec.out = fp64;
    if (random.one_in(2)) spec.bias = fp64;
    return spec;
  }
  if (spec.a == int8 && random.one_in(2)) {
    spec.out = int32;
    return spec;
  }
  spec.out = draw_result_dtype(random);
  spec.scale_a = draw_scaling(random);
  spec.scale_b = draw_scaling(random);
  if (spec.a == int8 && spec.out == fp16) spec.scale_a = Scaling::per_line;  // or the sums would overflow it
  if (random.one_in(2)) spec.bias = draw_result_dtype(random);
  spec.batched_vectors = random.one_in(2);
  spec.activation = static_cast<Activation>(random.one_in(2) ? 0 : random(1, 4));
  spec.accumulation = random.one_in(2) ? Accumulation::fast : Accumulation::exact;
  spec.allow_tf32 = random.one_in(2);
  return spec;
}

RowsSpec draw_rows(const Random& random, RowOp op, int most_bits) {
  RowsSpec spec{.op = op,
                .shape = draw_rows_shape(random, most_bits),
                .dtype = random.pick(DType::fp16, DType::bf16, DType::fp32),
                .residual = random.one_in(2),
                .sum = random.one_in(2),
                .fp32_weight = random.one_in(3),
                .values = {.mean = 1, .deviation = 3}};
  spec.bias = op_name(op).starts_with("layer_norm") && !random.one_in(4);
  if (op_name(op).starts_with("rms_norm") && random.one_in(3)) spec.weight_offset = 1;
  spec.approximate = !op_name(op).starts_with("geglu") || random.one_in(2);
  if (is_rope(op)) {
    spec.interleaved = random.one_in(2);
    spec.own_angles = random.one_in(2);
    if (random.one_in(2)) spec.spare_pairs = spec.shape[-1] * random.pick(1, 2, 3) / 4;
    spec.shape[-1] *= 2;
  }
  spec.x_layout = spec.input_layout = spec.output_layout = draw_rows_layout(random);
  if (random.one_in(4)) spec.x_layout = draw_rows_layout(random);
  if (random.one_in(8)) spec.output_layout = draw_rows_layout(random);
  if (random.one_in(8)) spec.weight_layout = draw_rows_layout(random);
  return spec;
}

GroupedSpec draw_grouped(const Random& random, std::int64_t longest) {
  const bool tidy = !random.one_in(4);
  const auto width = [&] { return tidy ? 8 * random(1, longest / 4) : random(1, longest); };
  GroupedSpec spec{.sizes = std::vector<std::int64_t>(random(1, 6)),
                   .spare_rows = random.one_in(3) ? random(1, 20) : 0,
                   .n = width(),
                   .k = width(),
                   .dtype = draw_result_dtype(random),
                   .backward = random.one_in(2),
                   .bias = random.one_in(2),
                   .of_rows = tidy ? Layout{.padding = 8 * random(0, 1)} : draw_layout(random, tidy),
                   .of_groups = draw_layout(random, tidy)};
  for (std::int64_t& size : spec.sizes) size = random.one_in(4) ? 0 : random(1, longest);
  return spec;
}

LossSpec draw_loss(const Random& random, std::int64_t longest) {
  LossSpec spec{.tokens = {random(1, longest)},
                .classes = random(2, 8 * longest),
                .dtype = draw_result_dtype(random),
                .options = {.ignore_index = random.pick(-100, 1),
                            .label_smoothing = random.pick(0.0F, 0.1F),
                            .z_loss = random.pick(0.0F, 0.01F)},
                .layout = draw_rows_layout(random)};
  if (random.one_in(3)) spec.options.softcap = 5;
  if (random.one_in(2)) {
    spec.tokens.push_back(random(1, 3));
    spec.deviation = 3;
    return spec;
  }
  spec.widths = {random(1, longest) * random.pick(1, 8)};
  if (random.one_in(3)) spec.widths.push_back(random(1, 16));
  spec.bias = random.one_in(2);
  spec.frozen = random.one_in(4);
  if (random.one_in(2)) spec.scratch_bytes = 0;
  return spec;
}

MoeSpec draw_moe(const Random& random, std::int64_t most_tokens, std::int64_t most_blocks) {
  const auto any_float = [&] { return random.pick(fp16, bf16, fp32); };
  MoeSpec spec{.experts = {.format = kMoeFormats.at(random(0, 3)),
                           .count = random(1, 6),
                           .width = 32 * random(2, most_blocks),
                           .hidden = 32 * random(2, most_blocks),
                           .gate_order = random.one_in(2) ? GateOrder::stacked : GateOrder::interleaved,
                           .biases = random.one_in(3) ? std::nullopt : std::optional(any_float()),
                           .scaled = static_cast<Scaled>(random(0, 3))},
               .tokens = random(0, random.one_in(2) ? 3 : most_tokens),
               .top_k = random(1, 8 >> random(0, 2)),
               .first_expert = random.one_in(2) ? 0 : random(1, 9),
               .swiglu = random.one_in(3) ? Swiglu::plain() : Swiglu{},
               .out = any_float()};
  if (random.one_in(3))
    spec.layout = {.column_major = random.one_in(3), .padding = random(0, 9), .misalignment = random(0, 9)};
  if (random.one_in(2)) {
    spec.routed = std::max(spec.first_expert + spec.experts.count + random(0, 3), spec.top_k);
    spec.router_bias = random.one_in(2) ? 0 : 1;
    return spec;
  }
  spec.bad_ids = random.one_in(2);
  spec.route_weights = any_float();
  if (spec.experts.format.activations == e4m3 && random.one_in(2)) {
    spec.x = e4m3;
    spec.x_scaled = random.one_in(2) ? Scaled::tensor : Scaled::row;
  }
  return spec;
}

void add_drawn_cases(Catalog& catalog) {
  const auto add = [&](const char* op, auto draw) { catalog.drawn_cases.push_back({op, draw}); };
  add("matmul", [](const Random& random, bool large) {
    return edge_case_of<MatmulWorkload>(draw_matmul(random, large ? limit_from(random, 700) : 96));
  });
  add("grouped_matmul", [](const Random& random, bool large) {
    return edge_case_of<GroupedWorkload>(draw_grouped(random, large ? 400 : 40));
  });
  add("rows", [](const Random& random, bool large) {
    const RowOp op = ops::rows::kOps.at(random(0, ops::rows::kOps.size() - 1)).op;
    return edge_case_of<RowsWorkload>(draw_rows(random, op, large ? 20 : 14));
  });
  add("cross_entropy",
      [](const Random& random, bool large) { return edge_case_of<LossWorkload>(draw_loss(random, large ? 120 : 24)); });
  add("attention", [](const Random& random, bool large) {
    return edge_case_of<AttentionWorkload>(draw_attention(random, large ? limit_from(random, 400) : 40));
  });
  add("attention_decode", [](const Random& random, bool large) {
    return edge_case_of<DecodeWorkload>(draw_decode(random, large ? limit_from(random, 2000) : 150));
  });
  add("moe", [](const Random& random, bool large) {
    return edge_case_of<MoeWorkload>(large ? draw_moe(random, limit_from(random, 300), 12) : draw_moe(random, 10, 4));
  });
}

}  // namespace ridgeline::workloads
