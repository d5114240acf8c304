#include "ops/matmul/gemv/linears.h"

#include "ops/mxfp4/format.h"
#include "ridgeline/rows.h"
#include "runtime/arguments.h"
#include "runtime/cuda/device.h"

#include "runtime/parallel.h"

namespace ridgeline::ops::matmul::gemv {
namespace {

constexpr std::int64_t kMaxRows = 1 << 24;

Rows rows_of(const Matrix& matrix, std::int64_t count) {
  return {static_cast<std::byte*>(matrix.data), count > 1 ? 2 * matrix.row_stride : 0};
}

bool takes_sizes(std::int64_t rows, std::int64_t columns) {
  return rows > 0 && rows <= kMaxRows && columns > 0 && columns <= kMaxColumns && columns % 8 == 0;
}

void require(bool holds, const char* need) {
  if (!holds) fail<InvalidArgument>("linears: it needs ", need);
}

Rows rows_of(const TensorView& view) {
  return {static_cast<std::byte*>(view.data()), view.shape()[0] > 1 ? view.strides()[0] * size_of(view.dtype()) : 0};
}

bool has_dense_rows(const TensorView& view, const Dims& shape, DType dtype, bool aligned) {
  if (view.shape() != shape || view.dtype() != dtype) return false;
  std::int64_t step = 1;
  for (int axis = view.rank() - 1; axis > 0; step *= shape[axis--]) {
    if (shape[axis] > 1 && view.strides()[axis] != step) return false;
  }
  return !aligned || (rows_of(view).is_aligned() && (shape[0] == 1 || view.strides()[0] > 0));
}

Rows rows_of(const TensorView& view, const Dims& shape, DType dtype, bool aligned) {
  require(has_dense_rows(view, shape, dtype, aligned), "dense rows of matching shapes and one dtype");
  return rows_of(view);
}

Format format_of(const LayerViews& layer) {
  if (!layer.scales) return Format::plain;
  return layer.weight.dtype() == DType::uint8 ? Format::mxfp4 : Format::fp8;
}

float weight_at(const Problem& problem, const Layer& layer, int row, int column) {
  if (problem.format == Format::plain) return load_float(layer.weight[row], problem.dtype, column);
  const Rows& scales = problem.scales[&layer - problem.layers];
  if (problem.format == Format::fp8) {
    return static_cast<float>(reinterpret_cast<const __nv_fp8_e4m3*>(layer.weight[row])[column]) *
           reinterpret_cast<const float*>(scales[row / 128])[column / 128];
  }
  return mxfp4::value_of_code(static_cast<int>(layer.weight[row][column / 2]) >> (4 * (column % 2))) *
         mxfp4::value_of_scale(static_cast<int>(scales[row][column / mxfp4::kBlockValues]));
}

void run_on_cpu(const Problem& problem) {
  const auto result = [&](const Layer& layer, int token, int row) {
    double sum = layer.bias == nullptr ? 0 : load_float(layer.bias, layer.bias_dtype, row);
    for (int i = 0; i < problem.columns; ++i)
      sum += load_float(problem.x[token], problem.dtype, i) * weight_at(problem, layer, row, i);
    return static_cast<float>(sum);
  };
  for (const Layer& layer : std::span(problem.layers, problem.gate == Gate::none ? problem.layer_count : 1)) {
    parallel_for(layer.rows, 64, [&](std::int64_t begin, std::int64_t end) {
      for (auto row = static_cast<int>(begin); row < end; ++row) {
        for (int token = 0; token < problem.tokens; ++token) {
          float value = result(layer, token, row);
          if (problem.gate != Gate::none) value = gated(problem.gate, value, result(problem.layers[1], token, row));
          if (problem.residual.data != nullptr) value += load_float(problem.residual[token], problem.dtype, row);
          store_float(layer.out[token], problem.dtype, row, value);
        }
      }
    });
  }
}

Objection why_not_linear(const matmul::Problem& problem) {
  const Epilogue& epilogue = problem.epilogue;
  if (!is_half(problem.a.dtype) || problem.out.dtype != problem.a.dtype)
    return cannot("it takes fp16 or bf16 throughout");
  if (problem.batch.count() > 1 || !takes_sizes(problem.n, problem.k))
    return cannot("it takes one matrix, and a k of up to 65536 that 8 divides");
  if (problem.a.column_stride != 1 || problem.b.row_stride != 1 || (problem.n > 1 && problem.out.column_stride != 1) ||
      !rows_of(problem.a, problem.m).is_aligned() || !rows_of(problem.b.transposed(), problem.n).is_aligned()) {
    return cannot("it needs aligned K-major operands and a row-major output");
  }
  const bool dense_bias =
      epilogue.bias.data == nullptr || (epilogue.bias.row_stride == 0 && epilogue.bias.column_stride == 1);
  if (!dense_bias || epilogue.row_scale.data != nullptr || epilogue.column_scale.data != nullptr ||
      epilogue.activation != Activation::none) {
    return cannot("its epilogue has only a dense bias");
  }
  return {};
}

Problem linear_of(const matmul::Problem& problem) {
  const Matrix& bias = problem.epilogue.bias;
  return {.x = rows_of(problem.a, problem.m),
          .tokens = static_cast<int>(problem.m),
          .columns = static_cast<int>(problem.k),
          .dtype = problem.a.dtype,
          .layers = {{rows_of(problem.b.transposed(), problem.n), rows_of(problem.out, problem.m), bias.data,
                      static_cast<int>(problem.n), bias.dtype}}};
}

// Gives the problem the norm if its kernel can take that, and says whether it did.
bool fuse_norm(Problem& problem, const NormViews& norm, bool is_gemv, const DeviceFacts& device) {
  const auto& [normed, weight, eps, weight_offset, is_last] = norm;
  const int width = is_last ? problem.layers[0].rows : problem.columns;
  Problem fused = problem;
  fused.normed = rows_of(normed, {problem.tokens, width}, problem.dtype, !is_last);
  fused.norm_weight = weight.data();
  fused.eps = eps;
  fused.weight_offset = weight_offset;
  const bool plain = weight.shape() == Dims{width} && weight.dtype() == problem.dtype && weight.strides()[0] == 1 &&
                     reinterpret_cast<std::uintptr_t>(weight.data()) % 16 == 0;
  const bool fits = is_gemv ? !is_last && holds_tokens(fused, device) : is_last && width <= kMaxNormedRows;
  if (plain && fits) problem = fused;
  return plain && fits;
}

}  // namespace

Objection why_not(const matmul::Problem& problem, const DeviceFacts& /*device*/) {
  if (problem.m > kMaxTokens) return cannot("it takes up to 8 rows");
  const Objection objection = why_not_linear(problem);
  return objection ? objection : slower("it pays only where the weights may be read early, as in generation");
}

Objection why_not_stream_k(const matmul::Problem& problem, const DeviceFacts& device) {
  if (problem.m > kMaxStreamTokens) return cannot("it takes up to 64 rows");
  if ((problem.m > 1 && problem.a.row_stride <= 0) || (problem.n > 1 && problem.b.column_stride <= 0))
    return cannot("it needs positive strides");
  const Objection objection = why_not_linear(problem);
  const bool streams = problem.n * problem.k >= 1 << 23 && problem.k >= 1024 && problem.n >= 1024;
  // Where memory is faster than this, the wgmma kernel's few tiles of a long k cannot take all that it delivers.
  constexpr double kFastMemory = 4e12;
  // Its partial sums grow with the tokens and with n.
  const bool has_few_sums = problem.m <= 16 || (problem.m <= 32 && problem.n <= 4 * problem.k);
  const bool pays = streams && (has_few_sums || (problem.k >= 4 * problem.n && device.memory_rate > kFastMemory));
  return objection || pays ? objection : slower("it suits large weights, and few tokens or a long k");
}

void run(const matmul::Problem& problem, const Call& call) { launch(linear_of(problem), call); }
void run_stream_k(const matmul::Problem& problem, const Call& call) { launch_stream_k(linear_of(problem), call); }

Objection why_not_layer(const TensorView& x, const LayerViews& layer) {
  const auto& [out, weight, bias, scales] = layer;
  const Format format = format_of(layer);
  const DType dtype = x.dtype();
  if (!is_half(dtype) || x.rank() != 2 || weight.rank() < 2 || (format == Format::mxfp4 && dtype != DType::bf16))
    return cannot("it takes matrices, with x in bf16, or in fp16 unless the weight is MXFP4");
  const std::int64_t rows = weight.shape()[0];
  const std::int64_t columns = x.shape()[1];
  if (!takes_sizes(rows, columns) || columns % (8 * packing_of(format)) != 0)
    return cannot("it takes up to 65536 columns, which fill whole vectors of 16 bytes");
  const std::int64_t blocks = columns / mxfp4::kBlockValues;
  const bool fits =
      format == Format::mxfp4
          ? has_dense_rows(weight, {rows, blocks, mxfp4::kBlockBytes}, DType::uint8, true) &&
                has_dense_rows(scales.value(), {rows, blocks}, DType::uint8, false)
          : has_dense_rows(weight, {rows, columns}, scales ? DType::e4m3 : dtype, true) &&
                (!scales || has_dense_rows(*scales, {ceil_div(rows, 128), ceil_div(columns, 128)}, DType::fp32, false));
  if (!fits || !has_dense_rows(x, x.shape(), dtype, true) || !has_dense_rows(out, {x.shape()[0], rows}, dtype, false))
    return cannot("it takes dense rows of matching shapes, with x's and the weight's aligned to 16 bytes");
  if (bias && (bias->shape() != Dims{rows} || bias->strides()[0] != 1 || !is_half_or_fp32(bias->dtype())))
    return cannot("it takes a dense bias");
  return {};
}

Problem problem_of(const TensorView& x, std::span<const LayerViews> layers) {
  Problem problem{.x = rows_of(x),
                  .tokens = static_cast<int>(x.shape()[0]),
                  .columns = static_cast<int>(x.shape()[1]),
                  .layer_count = static_cast<int>(layers.size()),
                  .dtype = x.dtype(),
                  .format = format_of(layers[0])};
  for (std::size_t i = 0; const auto& [out, weight, bias, scales] : layers) {
    if (scales) problem.scales[i] = rows_of(*scales);
    problem.layers[i++] = {rows_of(weight), rows_of(out), bias ? bias->data() : nullptr,
                           static_cast<int>(weight.shape()[0]), bias ? bias->dtype() : x.dtype()};
  }
  return problem;
}

void linears(const Context& context, const TensorView& x, std::span<const LayerViews> layers,
             const LinearsOptions& options) {
  const DType dtype = x.dtype();
  const bool gates = options.gate != Gate::none;
  require(is_half(dtype) && x.rank() == 2 && x.shape()[0] > 0 && x.shape()[0] < 1 << 16,
          "x [tokens, columns] in fp16 or bf16");
  require(!layers.empty() && layers.size() <= kMaxLayers && (!gates || layers.size() == 2) &&
              (layers.size() == 1 || !(options.residual || (options.norm && options.norm->is_last))),
          "one to three layers: two for a gate, and one for a residual or a last norm");
  const std::int64_t tokens = x.shape()[0];
  for (const LayerViews& layer : layers) {
    if (const Objection objection = why_not_layer(x, layer)) fail<InvalidArgument>("linears: ", objection.reason);
    require(format_of(layer) == format_of(layers[0]), "weights of one format");
    check_memory("linears", context.device, {{"out", layer.out}},
                 {{"x", x},
                  {"weight", layer.weight},
                  {"scales", layer.scales},
                  {"bias", layer.bias},
                  {"residual", options.residual}});
  }
  Problem problem = problem_of(x, layers);
  problem.gate = options.gate;
  problem.settled = true;
  if (options.residual) problem.residual = rows_of(*options.residual, layers[0].out.shape(), dtype, false);

  const Call call{context, gpu::supported_facts_of(context)};
  const bool on_card = context.device.kind == Device::Kind::cuda;
  const bool is_gemv = tokens <= (call.device.runs(Backend::sm90) ? kMostBeforeStreamK : kMaxTokens) &&
                       !context.batch_invariant && problem.format != Format::mxfp4;
  require(!on_card || is_gemv || call.device.runs(Backend::sm90), "Hopper for MXFP4 or so many tokens");
  const std::optional<NormViews>& norm = options.norm;
  if (norm)
    check_memory("linears", context.device, {{"normed", norm->normed}},
                 {{"x", x}, {"the norm's weight", norm->weight}});
  const bool norm_is_apart = norm && !(on_card && fuse_norm(problem, *norm, is_gemv, call.device));
  const auto normalise = [&](const TensorView& rows) {
    rms_norm(context, norm->normed, rows, norm->weight, {.eps = norm->eps, .weight_offset = norm->weight_offset});
  };
  if (norm_is_apart && !norm->is_last) {
    normalise(x);
    problem.x = rows_of(norm->normed, x.shape(), dtype, true);
  }
  const gpu::DeviceGuard guard(context.device);
  on_card ? (is_gemv ? launch : launch_stream_k)(problem, call) : run_on_cpu(problem);
  if (norm_is_apart && norm->is_last) normalise(layers[0].out);
}

}  // namespace ridgeline::ops::matmul::gemv
