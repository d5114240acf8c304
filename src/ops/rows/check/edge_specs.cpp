#include <array>

#include "ops/rows/check/workload.h"

namespace ridgeline::workloads {
namespace {

constexpr std::array kDTypes{DType::fp16, DType::fp32, DType::bf16};

// Collects one op's cases. Dtypes and options that are not crossed with each other take turns.
class Specs {
 public:
  explicit Specs(RowOp op) : op_(op) {}

  RowsSpec& add(const Dims& shape) { return add(shape, kDTypes[scramble(all_.size()) % kDTypes.size()]); }

  RowsSpec& add(const Dims& shape, DType dtype) {
    // Values with a mean make every sum count in the result, however long the row.
    RowsSpec spec{.op = op_, .shape = shape, .dtype = dtype, .values = {.mean = 1, .deviation = 3}};
    const std::size_t turn = all_.size();
    if (op_name(op_).starts_with("geglu")) spec.approximate = turn % 2 == 0;
    if (is_rope(op_)) {
      spec.shape[-1] += shape[-1] % 2;
      spec.interleaved = turn % 2 == 1;
      spec.own_angles = turn % 3 == 1;
      if (turn % 5 < 2) spec.spare_pairs = spec.shape[-1] / 8;
    }
    if (has_weight(op_)) {
      const bool centers = op_name(op_).starts_with("layer_norm");
      spec.bias = centers && turn % 4 != 3;
      if (!centers && turn % 4 == 3) spec.weight_offset = 1;
      spec.residual = turn % 2 == 0;
      spec.sum = turn % 3 == 0;
      spec.fp32_weight = turn % 5 < 2;
      spec.frozen_weight = op_name(op_).ends_with("_backward") && turn % 11 == 10;
      if (turn % 7 == 1) spec.eps = 4;
      if (turn % 7 == 2 && (!centers || shape[-1] > 8)) spec.eps = 0;
    }
    return all_.emplace_back(spec);
  }

  const std::vector<RowsSpec>& all() const { return all_; }

 private:
  RowOp op_;
  std::vector<RowsSpec> all_;
};

void set_layouts(RowsSpec& spec, const Layout& layout) {
  spec.x_layout = spec.input_layout = spec.output_layout = layout;
}

void add_quick(Specs& specs) {
  specs.add({33, 127}, DType::fp16);
  specs.add({70, 1024}, DType::bf16);
  specs.add({19, 4097}, DType::fp32);
  specs.add({3, 32769}, DType::fp16);
  specs.add({9, 300}, DType::fp16).x_layout = {.step = -2};
}

// Few rows get many threads each, and many rows few, so each length comes in both.
void add_shapes(Specs& specs) {
  for (const Dims& shape : {Dims{0, 8}, Dims{5, 0}, Dims{0, 0}, Dims{2, 0, 200}, Dims{1}, Dims{9}, Dims{1, 1}}) {
    specs.add(shape);
  }
  for (const std::int64_t columns : {1, 2, 7, 8, 24, 63, 64, 65, 129, 256, 1000, 1023, 2880}) {
    specs.add({3, columns});
    specs.add({(1 << 17) / columns, columns});
  }
  for (const DType dtype : kDTypes) {
    for (const std::int64_t columns : {520, 4096, 4099, 8192, 16390}) specs.add({11, columns}, dtype);
    specs.add({2, 50257}, dtype);
    specs.add({1, 131072}, dtype);
  }
  specs.add({1, 1000003});
  specs.add({5000, 200});
  specs.add({1500, 1024});
  specs.add({1300, 1025});
  specs.add({150, 12288});
  specs.add({70, 20001});
}

void add_layouts(Specs& specs) {
  const std::array<Layout, 8> layouts{{{.padding = 16},
                                       {.padding = 3},
                                       {.misalignment = 1},
                                       {.padding = 2, .reversed = true, .misalignment = 6},
                                       {.step = 2},
                                       {.column_major = true},
                                       {.batch_padding = 8},
                                       {.padding = 1, .batch_padding = 1}}};
  for (const Layout& layout : layouts) {
    for (const auto member : {&RowsSpec::x_layout, &RowsSpec::input_layout, &RowsSpec::output_layout}) {
      specs.add({3, 2, 5, 264}).*member = layout;
    }
    set_layouts(specs.add({3, 7, 263}), layout);
    set_layouts(specs.add({2, 2, 17000}), layout);
  }
  for (const Layout& layout : {Layout{.step = -2}, Layout{.misalignment = 1}})
    specs.add({9, 512}).weight_layout = layout;
  specs.add({7, 16, 128}).x_layout = {.strides = {4096, 128, 1}};  // q, cut out of a fused qkv
  specs.add({6, 4, 128}).input_layout = {.strides = {0, 0, 1}};
  specs.add({6, 130}).input_layout = {.strides = {1, 0}};
  set_layouts(specs.add({2, 2, 2, 2, 2, 2, 2, 72}), {.batch_padding = 8});
}

// rms_norm_backward's batches take three or four rows an SM. On 132 SMs all of these get them.
void add_batches(Specs& specs, bool quick) {
  const auto add = [&](const Dims& shape, DType dtype, bool residual) -> RowsSpec& {
    RowsSpec& spec = specs.add(shape, dtype);
    spec.residual = residual;
    spec.sum = spec.fp32_weight = spec.frozen_weight = false;
    return spec;
  };
  add({403, 4097}, DType::fp16, true);
  if (quick) return;
  add({512, 4097}, DType::fp16, false);
  add({512, 4097}, DType::fp32, false);
  add({401, 4103}, DType::bf16, true).eps = 0;
  add({301, 4096}, DType::bf16, false);
  add({407, 3085}, DType::fp16, false).eps = 0;
  add({275, 3078}, DType::fp32, false);
  add({409, 4096}, DType::fp32, false);
  add({290, 4099}, DType::fp16, true).frozen_weight = true;
  set_layouts(add({3, 135, 3500}, DType::fp16, true), {.padding = 2, .misalignment = 3});
}

}  // namespace

std::vector<RowsSpec> rows_edge_specs(RowOp op, bool quick) {
  Specs specs(op);
  add_quick(specs);
  if (ops::rows::facts_of(op).gradients > 0) specs.add({600, 4096}, DType::fp16);  // teams take several rows each
  if (is_rope(op)) {
    for (unsigned form = 0; form < 24; ++form) {
      RowsSpec& spec = specs.add({7, 5, 80}, kDTypes[form % 3]);
      spec.shared_angles = true;
      spec.interleaved = (form & 1U) != 0;
      spec.own_angles = (form & 2U) != 0;
      spec.spare_pairs = (form & 4U) != 0 ? 16 : 0;
    }
    specs.add({7, 3, 128}).x_layout = {.padding = 8, .batch_padding = 16};
  }
  if (!quick) {
    add_shapes(specs);
    add_layouts(specs);
    if (is_elementwise(op)) specs.add({});
  }
  if (op == RowOp::rms_norm_backward) add_batches(specs, quick);
  return specs.all();
}

}  // namespace ridgeline::workloads
