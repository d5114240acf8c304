#include "ops/gated/gemms.h"

#include "ops/gated/sm90/parameters.h"
#include "ops/matmul/operands.h"
#include "ops/matmul/sm90/launch.h"
#include "ops/matmul/sm90/sliced.h"
#include "runtime/cuda/device.h"
#include "runtime/elements.h"

namespace ridgeline::ops::gated {
namespace {

namespace sm90 = matmul::sm90;
namespace grouped = matmul::grouped;
using matmul::matrix_of;

void* data_of(const std::optional<TensorView>& view) { return view ? view->data() : nullptr; }

std::optional<Kind> kind_of(const Gate& gate, const std::optional<Routing>& routing) {
  if (gate.order == GateOrder::interleaved) return routing ? std::optional(Kind::interleaved) : std::nullopt;
  if (!has_kernel(gate)) return std::nullopt;
  return routing ? Kind::stacked : Kind::dense;
}

// One of the two GEMMs, as far as its operands go.
class Gemm {
 public:
  // The problem's n is H, and the GEMM has `times` that many columns.
  Gemm(const Context& context, const matmul::Problem& problem, int times, const std::optional<Routing>& routing)
      : call_{context, gpu::supported_facts_of(context)}, problem_(problem), routing_(routing) {
    if (!sm90::may_fuse(problem, call_)) return;
    shape_ = sm90::shape_of(problem);
    shape_.n *= times;
    if (routing) {
      shape_.m = grouped::room_for(groups(), kSpanRows).m;
      shape_.batch = {1, 1};
      gather_ = grouped::gather_of(problem.a, problem.k, routing->tokens);
      if (!gather_ || shape_.m > sm90::kMaxExtent) return;
      plan_ = sm90::lay_out(sm90::for_slices(shape_), {sm90::kWideSlicedTile, {.b = 2}}, call_.device);
      if (!sm90::can_slice(shape_, plan_)) plan_.reset();
    } else {
      plan_ = sm90::sliced_plan(shape_, call_.device);
    }
  }

  bool runs_with_b(bool k_major) const { return plan_ && shape_.b.k_major == k_major; }

  Parameters parameters(const Gate& gate) const {
    return {.dense = sm90::parameters_for(problem_, sm90::for_slices(shape_), plan_.value()),
            .gather = gather_.value_or(grouped::Gather{}),
            .swiglu = gate.swiglu,
            .columns = static_cast<int>(problem_.n)};
  }

  void launch(const char* name, KernelFunction kernel, Parameters& parameters) const {
    call_.note(name, " (", plan_.value(), ')');
    std::optional<grouped::ListedSpans> listed;
    if (routing_) parameters.spans = listed.emplace(groups(), kSpanRows, call_.context).spans();
    gpu::launch(kernel, sm90::launch_shape_of(plan_.value()), call_.context, parameters);
  }

 private:
  grouped::Problem groups() const {
    const TensorView& ends = routing_.value().ends;
    return {problem_,          /*along_k=*/false,  static_cast<const int*>(ends.data()),
            ends.strides()[0], /*has_first=*/true, /*has_last=*/false};
  }

  Call call_;
  matmul::Problem problem_;
  const std::optional<Routing>& routing_;
  sm90::Shape shape_;
  std::optional<grouped::Gather> gather_;
  std::optional<sm90::Plan> plan_;
};

// a @ b, where `out` has the rows and at least the columns.
matmul::Problem product_of(const TensorView& out, const TensorView& a, const TensorView& b) {
  return {out.shape()[0], b.shape()[-1], a.shape()[1],  {b.rank() == 3 ? b.shape()[0] : 1, 1},
          matrix_of(a),   matrix_of(b),  matrix_of(out)};
}

}  // namespace

bool has_kernel(const Gate& gate) {
  const auto [alpha, limit, linear_offset] = gate.swiglu;
  return gate.order == GateOrder::interleaved || (alpha == 1 && limit == Swiglu::plain().limit && linear_offset == 0);
}

bool try_forward(const Context& context, const Forward& tensors, const Gate& gate,
                 const std::optional<Routing>& routing) {
  const auto& [hidden, both, x, weights, biases] = tensors;
  const std::array problems{product_of(hidden, x, weights[0].transposed()),
                            product_of(hidden, x, weights[1].transposed())};
  const Gemm gemm(context, problems[0], 2, routing);
  const auto kind = kind_of(gate, routing);
  if (!kind || !gemm.runs_with_b(/*k_major=*/true) || weights[0].strides() != weights[1].strides()) return false;

  const gpu::DeviceGuard guard(context.device);
  Parameters parameters = gemm.parameters(gate);
  for (std::size_t i = 0; i < 2; ++i) {
    const auto mapped = map_operand(operand_b(problems[i]), Backend::sm90);
    if (!mapped) return false;
    parameters.dense.maps[1 + i] = gpu::swizzled_map(mapped->tensor, kBoxRows);
    if (!biases) continue;
    const TensorView& bias = (*biases)[i];
    if (!is_half_or_fp32(bias.dtype()) || bias.shape() != Dims{problems[i].batch.outer, problems[i].n}) return false;
    parameters.biases[i] = {bias.data(), 0, bias.strides()[-1], {bias.strides()[0], 0}, bias.dtype()};
  }
  parameters.hidden = hidden.data();
  parameters.both = data_of(both);
  gemm.launch("sm90_gated", forward_instance(x.dtype(), *kind), parameters);
  return true;
}

bool try_backward(const Context& context, const Backward& tensors, const Gate& gate,
                  const std::optional<Routing>& routing) {
  const auto& [dboth, weighted, dfactors, dy, weight, both, factors] = tensors;
  const Gemm gemm(context, product_of(dboth, dy, weight), 1, routing);
  const auto kind = kind_of(gate, routing);
  if (!kind || !gemm.runs_with_b(/*k_major=*/false)) return false;

  const gpu::DeviceGuard guard(context.device);
  Parameters parameters = gemm.parameters(gate);
  parameters.hidden = data_of(weighted);
  parameters.both = both.data();
  parameters.dboth = dboth.data();
  parameters.factors = static_cast<const float*>(data_of(factors));
  parameters.dfactors = static_cast<float*>(data_of(dfactors));
  gemm.launch("sm90_gated_backward", backward_instance(dy.dtype(), *kind), parameters);
  return true;
}

}  // namespace ridgeline::ops::gated
