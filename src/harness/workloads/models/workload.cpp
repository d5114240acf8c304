#include "harness/workloads/models/workload.h"

#include <algorithm>
#include <cmath>

#include "ridgeline/error.h"

namespace ridgeline::workloads {
namespace {

constexpr std::int64_t kCheckedSteps = 20;
constexpr std::int64_t kNewTokens = 256;

// The published models, of which the large ones are cut to a few layers, and the toys that stand in for them on the
// CPU.
constexpr ModelSizes kLlama3{8, 4096, 14336, 32, 8, 128, 128256};
constexpr ModelSizes kQwen3{28, 2048, 6144, 16, 8, 128, 151936};
constexpr ModelSizes kGptOss{8, 2880, 2880, 64, 8, 64, 201088, 32, 4, 128, true};
constexpr ModelSizes kQwen3Moe{4, 2048, 768, 32, 4, 128, 151936, 128, 8};
constexpr ModelSizes kToyDense{2, 64, 128, 4, 2, 16, 256};
constexpr ModelSizes kToyGptOss{2, 64, 64, 4, 2, 16, 256, 8, 4, 8, true};
constexpr ModelSizes kToyMoe{2, 64, 32, 4, 2, 16, 256, 8, 4};

constexpr ModelSizes kLlama8b{32, 4096, 14336, 32, 8, 128, 128256};
constexpr ModelSizes kGptOss20b{24, 2880, 2880, 64, 8, 64, 201088, 32, 4, 128, true};
constexpr ModelSizes kGptOss120b{36, 2880, 2880, 64, 8, 64, 201088, 128, 4, 128, true};
constexpr ModelSizes kQwen30b{48, 2048, 768, 32, 4, 128, 151936, 128, 8};
constexpr ModelSizes kQwen8b{36, 4096, 12288, 32, 8, 128, 151936};

constexpr ModelSizes in_fp8(ModelSizes sizes) {
  sizes.fp8 = true;
  return sizes;
}

constexpr ModelSizes with_adapters(ModelSizes sizes) {
  sizes.lora_rank = 16;
  return sizes;
}

TensorSpec result_of(ModelStep step, const ModelSizes& s, std::int64_t batch) {
  if (step == ModelStep::train) return {"losses", DType::fp32, {kCheckedSteps}};
  if (step == ModelStep::lora)
    return {
        "gradients", DType::fp32, {s.layers * s.lora_rank * 2 * ((2 * s.width) + ((s.heads + s.kv_heads) * s.dim))}};
  return {"logits", DType::fp32, {step == ModelStep::generate ? kCheckedSteps : batch, s.vocabulary}};
}

// Each layer may add attention's error, independently of the others, and a gradient passes through it twice. A loss is
// a mean, in which the errors mostly cancel.
double bound_of(ModelStep step, const ModelSizes& sizes) {
  const double rounding = tolerance_of(DType::bf16);
  const int passes = step == ModelStep::lora ? 2 : 1;
  return step == ModelStep::train ? rounding : 3 * rounding * std::sqrt(passes * sizes.layers);
}

double projection_weights(const ModelSizes& s) {
  return static_cast<double>(2 * s.width * (s.heads + s.kv_heads) * s.dim);
}
double mlp_weights(const ModelSizes& s) { return static_cast<double>(3 * s.width * s.hidden); }
double head_weights(const ModelSizes& s) { return static_cast<double>(s.width * s.vocabulary); }

}  // namespace

ModelWorkload::ModelWorkload(ModelStep step, const ModelSizes& sizes, std::int64_t batch, std::int64_t length)
    : step_(step), sizes_(sizes), batch_(batch), length_(length + (step == ModelStep::generate ? kNewTokens / 2 : 0)) {
  const TensorSpec result = result_of(step, sizes, batch);
  add_output(result, {supplied_in(add_intermediate({"right", DType::fp32, result.shape})), bound_of(step, sizes)});
}

void ModelWorkload::run(const Context& /*context*/) const {
  throw Unsupported("a model needs Transformers; use `python -m ridgeline.bench`");
}

double ModelWorkload::tokens() const {
  return static_cast<double>(batch_) * static_cast<double>(decodes() ? 1 : length_);
}

// By the average query of a layer.
double ModelWorkload::keys_seen(std::int64_t window) const {
  const auto length = static_cast<double>(length_);
  const double most = window == 0 ? length : std::min(length, static_cast<double>(window));
  return decodes() ? most : most * (1 - (most / length / 2));
}

double ModelWorkload::flops() const {
  const auto layers = static_cast<double>(sizes_.layers);
  const double weights =
      layers * (projection_weights(sizes_) + (static_cast<double>(sizes_.top_k) * mlp_weights(sizes_)));
  const double scores = layers * static_cast<double>(sizes_.heads) * (keys_seen(0) + keys_seen(sizes_.window)) / 2;
  const double attention = 4 * tokens() * scores * static_cast<double>(sizes_.dim);
  if (step_ == ModelStep::train || step_ == ModelStep::lora) {
    const double products = step_ == ModelStep::train ? 3 : 2;  // a frozen weight has no gradient
    return (2 * products * tokens() * (weights + head_weights(sizes_))) + (3.5 * attention);
  }
  return (2 * tokens() * weights) + (2 * static_cast<double>(batch_) * head_weights(sizes_)) + attention;
}

double ModelWorkload::bytes() const {
  constexpr double kBf16 = 2;
  constexpr double kMxfp4 = 17.0 / 32;
  const double linear = sizes_.fp8 ? 1 : kBf16;
  const double busy_experts =
      std::min(static_cast<double>(sizes_.experts), tokens() * static_cast<double>(sizes_.top_k));
  const double mlp = mlp_weights(sizes_) * std::max(busy_experts, 1.0) * (sizes_.mxfp4 ? kMxfp4 : linear);
  const double keys = step_ == ModelStep::generate ? tokens() * (keys_seen(0) + keys_seen(sizes_.window)) / 2 : 0;
  const double cache = kBf16 * 2 * keys * static_cast<double>(sizes_.kv_heads * sizes_.dim);
  return (static_cast<double>(sizes_.layers) * ((linear * projection_weights(sizes_)) + mlp + cache)) +
         (kBf16 * head_weights(sizes_));
}

void add_models(Catalog& catalog) {
  const auto add = [&](const char* op, ModelStep step, const ModelSizes& real, const ModelSizes& toy) {
    const auto make = [=](const Case& which) {
      return std::make_unique<ModelWorkload>(step, which.has_option("toy") ? toy : real, which.shape[0],
                                             which.shape[1]);
    };
    catalog.benchmarks.push_back({.op = op,
                                  .table = "attention",
                                  .shape_form = "BATCHxLENGTH",
                                  .dtypes = {"bf16"},
                                  .make = make,
                                  .in_graphs = false});
  };
  add("llama_train", ModelStep::train, kLlama3, kToyDense);
  add("qwen3_train", ModelStep::train, kQwen3, kToyDense);
  add("qwen3_moe_train", ModelStep::train, kQwen3Moe, kToyMoe);
  add("gpt_oss_lora", ModelStep::lora, with_adapters(kGptOss20b), with_adapters(kToyGptOss));
  add("gpt_oss_120b_lora", ModelStep::lora, with_adapters(kGptOss120b), with_adapters(kToyGptOss));
  add("gpt_oss_prefill", ModelStep::prefill, kGptOss, kToyGptOss);
  add("gpt_oss_decode", ModelStep::decode, kGptOss, kToyGptOss);
  add("llama_8b", ModelStep::generate, kLlama8b, kToyDense);
  add("gpt_oss_20b", ModelStep::generate, kGptOss20b, kToyGptOss);
  add("gpt_oss_120b", ModelStep::generate, kGptOss120b, kToyGptOss);
  add("qwen3_30b", ModelStep::generate, kQwen30b, kToyMoe);
  add("qwen3_8b_fp8", ModelStep::generate, in_fp8(kQwen8b), in_fp8(kToyDense));

  const auto series = [](const char* op, const std::vector<Shape>& shapes) {
    return Series{
        .op = op, .shapes = shapes, .cpu_shapes = {{2, 24}}, .dtypes = {"bf16"}, .cpu_options = {{"toy", true}}};
  };
  catalog.suites.push_back({"models",
                            "8 layers of Llama 3 8B and gpt-oss-20b beside Transformers; only in Python",
                            {series("llama_train", {{1, 8192}}), series("gpt_oss_prefill", {{1, 4096}}),
                             series("gpt_oss_decode", {{1, 4096}, {32, 4096}})}});
  catalog.suites.push_back(
      {"train",
       "a step of Llama 3 8B (8 layers), Qwen3-1.7B, Qwen3-30B-A3B (4 layers) and gpt-oss-20b (LoRA); only in Python",
       {series("llama_train", {{2, 4096}}), series("qwen3_train", {{2, 4096}}), series("qwen3_moe_train", {{2, 4096}}),
        series("gpt_oss_lora", {{1, 4096}})}});
  catalog.suites.push_back(
      {"train-large", "a LoRA step of gpt-oss-120b; only in Python", {series("gpt_oss_120b_lora", {{1, 4096}})}});
  catalog.suites.push_back(
      {"generate",
       "a token of rl.generate from five whole models; only in Python",
       {series("llama_8b", {{1, 1024}, {32, 1024}}), series("gpt_oss_20b", {{1, 1024}}),
        series("gpt_oss_120b", {{1, 1024}}), series("qwen3_30b", {{1, 1024}}), series("qwen3_8b_fp8", {{1, 1024}})}});
}

}  // namespace ridgeline::workloads
