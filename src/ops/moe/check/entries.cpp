
#include <bit>
#include <limits>

#include "harness/workloads/catalog.h"
#include "harness/workloads/choices.h"
#include "ops/moe/check/training_workload.h"
#include "ridgeline/moe_parallel.h"
#include "runtime/collections.h"

namespace ridgeline::workloads {
namespace {

constexpr std::int64_t kBlock = 32;
constexpr std::int64_t kMostExperts = 1024;
constexpr std::int64_t kMostTopK = 16;

struct Layer {
  std::int64_t tokens;
  std::int64_t width;
  std::int64_t hidden;
  std::int64_t experts;
};

bool has_top_k_in_shape(const Case& which) { return which.shape.size() == 5; }

std::int64_t top_k_of(const Case& which) {
  return has_top_k_in_shape(which) ? which.shape.back() : which.number("top_k").value_or(4);
}

// The widest shard. It routes every token and exchanges nothing, as in triton_kernels' published tables.
MoeSpec shard_of(const Case& which, const Layer& layer, DType biases) {
  const std::int64_t tp = which.number("tp").value_or(1);
  const std::int64_t ep = which.number("ep").value_or(1);
  const MoeShard shard = moe_shard({layer.experts, layer.hidden, tp, ep}, 0);
  const bool plain = which.has_option("activation", "silu");  // and no biases, as in Qwen and Mixtral
  return {
      .experts = {.format = choose("dtype", which.dtype, kMoeFormats, &MoeFormat::name),
                  .count = shard.experts,
                  .width = layer.width,
                  .hidden = shard.hidden,
                  .biases = plain ? std::nullopt : std::optional(biases)},
      .tokens = layer.tokens,
      .top_k = top_k_of(which),
      .swiglu = plain ? Swiglu::plain() : Swiglu{},
      .routed = layer.experts,
      .router_bias = plain ? 0 : 1.0 / 64,  // as little skew as in those tables
      .nominal_hidden_per_token = static_cast<double>(top_k_of(which) * layer.hidden) / static_cast<double>(tp * ep)};
}

MoeSpec sweep_point_of(const Case& which) {
  const std::int64_t experts = which.number("experts").value_or(128);
  if (which.shape[0] > std::numeric_limits<std::int64_t>::max() / experts) {
    fail<InvalidArgument>("the number of tokens overflows");
  }
  const std::int64_t tokens = which.shape[0] * experts / top_k_of(which);
  return shard_of(which, {tokens, which.number("width").value_or(5760), which.number("hidden").value_or(2880), experts},
                  DType::fp32);
}

MoeSpec spec_of(const Case& which) {
  if (which.shape.size() == 1) return sweep_point_of(which);
  return shard_of(which, {which.shape[0], which.shape[1], which.shape[2], which.shape[3]}, DType::bf16);
}

template <class Kind>
std::unique_ptr<Workload> make(const Case& which) {
  return std::make_unique<Kind>(spec_of(which));
}

const char* why_not(const Case& which) {
  const Shape& shape = which.shape;
  if (shape.size() == 1) return nullptr;
  if (has_top_k_in_shape(which) && which.number("top_k")) return "it ends in the top-k, so leave --top-k out";
  if (top_k_of(which) > kMostTopK) return "top-k may not pass 16";
  if (shape[1] % kBlock != 0 || shape[2] % kBlock != 0) return "both widths must be multiples of 32";
  if (std::max(shape[1], shape[2]) > 1 << 20) return "neither width may pass 1048576";
  return shape[3] < top_k_of(which) || shape[3] > kMostExperts ? "there must be from top-k to 1024 experts" : nullptr;
}

Suite suite() {
  const auto unsharded = [](const std::string&) {
    return std::vector<Options>{{{"tp", std::int64_t{1}}, {"ep", std::int64_t{1}}}};
  };
  Series sweep{
      .op = "moe",
      .shapes = {},
      .cpu_shapes = {{1}, {2}, {4}, {8}},
      .dtypes = {"fp8x-fp8w", "fp8x-blockw", "fp8x-mx4w", "bf16x-mx4w"},
      .options = unsharded,
      .cpu_options = {{"width", std::int64_t{64}}, {"hidden", std::int64_t{96}}, {"experts", std::int64_t{8}}}};
  // Four steps to each doubling, until they are 32 long.
  for (std::int64_t x = 4; x <= 992; x += std::min<std::int64_t>(std::bit_floor<std::uint64_t>(x) / 4, 32)) {
    sweep.shapes.push_back({x});
  }

  Series gpt_oss{.op = "moe_layer",
                 .shapes = {},
                 .cpu_shapes = {{1, 96, 96, 32}, {4, 96, 96, 32}},
                 .dtypes = {"fp8x-mx4w", "bf16x-mx4w"},
                 .options = unsharded};
  for (const std::int64_t experts : {32, 128}) {
    for (std::int64_t tokens = 1; tokens <= 64; tokens *= 2) gpt_oss.shapes.push_back({tokens, 2880, 2880, experts});
  }
  const Series qwen3{.op = "moe_layer",
                     .shapes = {{64, 2048, 768, 128}, {8192, 2048, 768, 128}},
                     .cpu_shapes = {{4, 64, 32, 16}},
                     .dtypes = {"bf16x-bf16w", "fp8x-blockw"},
                     .options = [unsharded](const std::string& dtype) {
                       std::vector<Options> options = unsharded(dtype);
                       options[0].insert({{"activation", "silu"}, {"top_k", std::int64_t{8}}});
                       return options;
                     }};
  return {"moe",
          "4 to 992 tokens an expert at width 5760, and the layers of gpt-oss and Qwen3-30B-A3B",
          {sweep, gpt_oss, qwen3}};
}

// Qwen3-30B-A3B's layer.
Series training_series(const char* op) {
  return {.op = op,
          .shapes = {{8192, 2048, 768, 128, 8}},
          .cpu_shapes = {{64, 64, 32, 16, 4}},
          .dtypes = {std::string(kBf16Bf16.name)},
          .options = [](const std::string&) { return std::vector<Options>{{{"activation", "silu"}}}; }};
}

}  // namespace

void add_moe(Catalog& catalog) {
  const auto dtypes = transformed(kMoeFormats, [](const MoeFormat& format) { return std::string(format.name); });
  const std::map<std::string, Options> settings{{"top_k", {}}};
  const std::string whole = "TOKENSxWIDTHxHIDDENxEXPERTSxTOP_K";
  catalog.benchmarks.push_back(
      {"moe", "moe", "TOKENS_AN_EXPERT, " + whole, dtypes, make<MoeWorkload>, why_not, true, settings});
  catalog.benchmarks.push_back(
      {"moe_layer", "moe", "TOKENSxWIDTHxHIDDENxEXPERTS", dtypes, make<MoeWorkload>, why_not, true, settings});
  catalog.benchmarks.push_back({.op = "moe_train",
                                .table = "moe",
                                .shape_form = whole,
                                .dtypes = {std::string(kBf16Bf16.name)},
                                .make = make<MoeTrainingWorkload>,
                                .why_not = why_not,
                                .only_in_python = true});
  catalog.suites.push_back(suite());
  if (const auto shared = std::ranges::find(catalog.suites, "train-ops", &Suite::name); shared != catalog.suites.end())
    shared->series.insert(shared->series.end(), {training_series("moe"), training_series("moe_train")});
  catalog.edge_cases.push_back(edge_cases_of<MoeWorkload>("moe", moe_edge_specs));
}

}  // namespace ridgeline::workloads
