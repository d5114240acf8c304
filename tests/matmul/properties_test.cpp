// Drawn shapes, layouts, dtypes and epilogues against the fp64 reference.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "measure/rig.h"
#include "support/draw.h"
#include "support/gpu.h"
#include "workloads/matmul/workload.h"

namespace ridgeline::workloads {
namespace {

using enum DType;

DType draw_result_dtype() { return *rc::gen::element(fp16, bf16, fp32); }
Scaling draw_scaling() { return *rc::gen::element(Scaling::none, Scaling::per_tensor, Scaling::per_line); }

Layout draw_layout(bool tidy) {
  if (tidy) return {.column_major = one_in(2), .padding = 16 * draw(0, 1), .batch_padding = 16 * draw(0, 1)};
  return {.column_major = one_in(2),
          .step = one_in(4) ? *rc::gen::element(2, -1) : 1,
          .padding = draw(0, 3),
          .batch_padding = draw(0, 1),
          .reversed = one_in(6),
          .misalignment = draw(0, 3)};
}

MatmulSpec draw_spec(std::int64_t longest) {
  const bool tidy = one_in(2);  // so that TMA can address it
  const auto extent = [&] { return tidy ? 16 * draw(1, longest / 16) : draw(0, longest >> draw(0, 4)); };
  MatmulSpec spec{
      .m = extent(), .n = extent(), .k = extent(), .a = *rc::gen::element(fp16, bf16, e4m3, e5m2, fp32, fp64, int8)};
  if (size_of(spec.a) == 1 && spec.a != int8) spec.b = *rc::gen::element(e4m3, e5m2);
  spec.a_layout = draw_layout(tidy);
  spec.b_layout = draw_layout(tidy);
  spec.out_layout = draw_layout(tidy);
  for (std::int64_t rank = one_in(2) ? draw(1, 3) : 0; rank > 0; --rank) {
    const std::int64_t count = draw(1, 3);
    spec.a_batch.push_back(one_in(3) ? 1 : count);
    spec.b_batch.push_back(one_in(2) ? 1 : count);
  }
  if (spec.a == fp64) {
    spec.out = fp64;
    if (one_in(2)) spec.bias = fp64;
    return spec;
  }
  if (spec.a == int8 && one_in(2)) {
    spec.out = int32;
    return spec;
  }
  spec.out = draw_result_dtype();
  spec.scale_a = draw_scaling();
  spec.scale_b = draw_scaling();
  if (spec.a == int8 && spec.out == fp16) spec.scale_a = Scaling::per_line;  // or the sums would overflow it
  if (one_in(2)) spec.bias = draw_result_dtype();
  spec.batched_vectors = one_in(2);
  spec.activation = static_cast<Activation>(one_in(2) ? 0 : draw(1, 4));
  spec.accumulation = one_in(2) ? Accumulation::fast : Accumulation::exact;
  spec.allow_tf32 = one_in(2);
  return spec;
}

void check_drawn_problems(Device device, std::int64_t longest) {
  measure::Rig rig(device);
  EXPECT_TRUE(rc::check([&] {
    const MatmulSpec spec = draw_spec(longest);
    RC_LOG() << text_of(spec);
    MatmulWorkload workload(spec);
    workload.allocate(device);
    RC_ASSERT(rig.check_with_graph(workload, measure::ridgeline_on(workload)).fault == "");
  }));
}

TEST(MatmulProperties, AnyProblemIsRight) { check_drawn_problems(cpu_device(), 96); }

using GpuMatmulProperties = GpuTest;
TEST_F(GpuMatmulProperties, AnyProblemIsRight) { check_drawn_problems(cuda_device(0), 700); }

}  // namespace
}  // namespace ridgeline::workloads
