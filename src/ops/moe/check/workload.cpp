#include "ops/moe/check/workload.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "runtime/elements.h"
#include "runtime/parallel.h"

namespace ridgeline::workloads {
namespace {

// The router's inputs lie on grids so coarse that fp32 sums them exactly in any order. So the op and the reference see
// the same logits, and pick the same experts even where those tie.
constexpr double kTokenStep = 0x1p-8;
constexpr double kRouterStep = 0x1p-2;

// What e4m3 tokens are multiplied by where they have a scale to undo it.
constexpr double kStoredTokenGain = 20;

std::int64_t offset_of(const GuardedTensor& matrix, std::int64_t row, std::int64_t column) {
  return (row * matrix.strides()[0]) + (column * matrix.strides()[1]);
}

void write(const GuardedTensor& matrix, std::int64_t row, std::int64_t column, double value) {
  store_float(matrix.host_view().data(), matrix.dtype(), offset_of(matrix, row, column), static_cast<float>(value));
}

// A token may name an expert more than once.
std::vector<std::int64_t> draw_ids(const MoeSpec& spec) {
  const auto slots = static_cast<std::size_t>(spec.tokens * spec.top_k);
  std::vector<std::int64_t> ids;
  for (std::int64_t id = spec.first_expert; const std::int64_t count : spec.counts) ids.insert(ids.end(), count, id++);
  ids.resize(slots, -1);
  for (std::size_t slot = 0; slot < slots; ++slot) {
    const std::uint64_t draw = scramble(slot + slots);
    if (spec.counts.empty()) ids[slot] = spec.first_expert + static_cast<std::int64_t>(draw % spec.experts.count);
    std::swap(ids[slot], ids[(draw >> 32U) % (slot + 1)]);
  }
  if (!spec.bad_ids) return ids;

  using Limits = std::numeric_limits<std::int32_t>;
  const std::array<std::int64_t, 6> bad{-1,
                                        spec.first_expert - 1,
                                        spec.first_expert + spec.experts.count,
                                        spec.first_expert + (1 << 16),
                                        Limits::min(),
                                        Limits::max()};
  for (std::size_t slot = 0; slot < slots; ++slot) {
    if (const std::size_t kind = scramble(slot) % (3 * bad.size()); kind < bad.size()) ids[slot] = bad[kind];
    if (slot / spec.top_k % 5 == 3) ids[slot] = -1;  // a token with no expert at all
  }
  return ids;
}

}  // namespace

MoeWorkload::MoeWorkload(const MoeSpec& spec)
    : spec_(spec),
      layers_(std::make_shared<Layers>(
          Layers{{spec.experts, ExpertLayer::Which::first}, {spec.experts, ExpertLayer::Which::second}})),
      busy_experts_(spec.experts.count) {
  const Dims shape{spec.tokens, spec.experts.width};
  x_ = &add_input({"x", spec.x, shape, spec.layout},
                  {.deviation = spec.deviation * (spec.x_scaled == Scaled::nothing ? 1 : kStoredTokenGain),
                   .step = spec.routed > 0 ? kTokenStep : 0});
  if (spec.routed > 0) {
    add_router();
  } else {
    add_routes();
  }
  const double tolerance =
      spec.experts.format.activations == DType::e4m3 ? tolerance_of(DType::e4m3) : 3 * tolerance_of(DType::bf16);
  out_ = &add_output({"out", spec.out, shape, spec.layout}, {[this](Expected& expected) { compute(expected); },
                                                             tolerance, 3 * spec.top_k * spec.experts.hidden});
}

void MoeWorkload::add_router() {
  const double unit = std::ldexp(1.0, -std::ilogb(static_cast<double>(spec_.experts.width)) / 2);
  router_ = &add_input({"router_weight", DType::bf16, {spec_.routed, spec_.experts.width}},
                       {.deviation = unit, .step = unit * kRouterStep});
  if (spec_.router_bias == 0) return;
  router_bias_ = &add_input({"router_bias", spec_.experts.biases.value_or(DType::fp32), {spec_.routed}},
                            {.deviation = spec_.router_bias, .step = kTokenStep});
}

void MoeWorkload::add_routes() {
  const Dims shape{spec_.tokens, spec_.top_k};
  ids_ = &add_input({"ids", DType::int32, shape, spec_.layout});
  weights_ = &add_input({"weights", spec_.route_weights, shape, spec_.layout}, {.mean = 0.5, .deviation = 0.25});
  if (spec_.x_scaled == Scaled::nothing) return;
  scale_x_ = &add_input({"scale_x", DType::fp32, {spec_.x_scaled == Scaled::row ? spec_.tokens : 1}},
                        {.mean = 1 / kStoredTokenGain, .deviation = 0.2 / kStoredTokenGain});
}

std::vector<GuardedTensor*> MoeWorkload::weight_tensors() const {
  std::vector<GuardedTensor*> tensors = layers_->first.tensors();
  std::ranges::copy(layers_->second.tensors(), std::back_inserter(tensors));
  return tensors;
}

void MoeWorkload::take_weights_from(Workload& previous) {
  const auto* const other = dynamic_cast<const MoeWorkload*>(&previous);
  if (other != nullptr && other->spec_.experts == spec_.experts) layers_ = other->layers_;
}

void MoeWorkload::finish_inputs() {
  if (!layers_->allocated) {
    layers_->first.allocate(x_->device());
    layers_->second.allocate(x_->device());
    layers_->allocated = true;
  }
  if (ids_ != nullptr) write_ids();
  if (spec_.experts.spread > 0) fit_tokens_to_levels();
  if (spec_.experts.outliers > 0) add_outliers();
  busy_experts_ = count_busy_experts();
}

void MoeWorkload::write_ids() {
  for (std::int64_t slot = 0; const std::int64_t id : draw_ids(spec_)) {
    const std::int64_t token = slot / spec_.top_k;
    const std::int64_t place = slot++ % spec_.top_k;
    ids_->host_data<std::int32_t>()[offset_of(*ids_, token, place)] = static_cast<std::int32_t>(id);
    if (id < spec_.first_expert || id >= spec_.first_expert + spec_.experts.count) write(*weights_, token, place, NAN);
  }
  ids_->upload();
  weights_->upload();
}

// Each token meets the blocks of one level only, and is as much larger as they are smaller. Otherwise the largest
// blocks would hide whatever became of the rest.
void MoeWorkload::fit_tokens_to_levels() {
  for (std::int64_t token = 0; token < spec_.tokens; ++token) {
    const int shift = spec_.experts.shift_of(token);
    for (std::int64_t column = 0; const double value : token_at(token)) {
      write(*x_, token, column, spec_.experts.shift_of(column / 32) == shift ? std::ldexp(value, -shift) : 0);
      ++column;
    }
  }
  x_->upload();
}

void MoeWorkload::add_outliers() {
  for (std::int64_t token = 0; token < spec_.tokens; ++token) {
    for (std::int64_t column = 0; const double value : token_at(token)) {
      if (token % 4 != 3 && spec_.experts.is_outlier(column)) write(*x_, token, column, value * spec_.experts.outliers);
      ++column;
    }
  }
  x_->upload();
}

std::int64_t MoeWorkload::count_busy_experts() const {
  constexpr std::int64_t kTokensAtOnce = 64;
  std::set<std::int64_t> busy;
  for (std::int64_t first = 0; first < spec_.tokens && std::ssize(busy) < spec_.experts.count; first += kTokensAtOnce) {
    std::vector<std::vector<Route>> routes(std::min(kTokensAtOnce, spec_.tokens - first));
    parallel_for(std::ssize(routes), 1, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) routes[i] = routes_of(first + i);
    });
    for (const std::vector<Route>& of_token : routes) {
      for (const Route& route : of_token) busy.insert(route.id);
    }
  }
  return std::ssize(busy);
}

std::vector<double> MoeWorkload::token_at(std::int64_t token) const {
  std::vector<double> values = x_->row_at(token);
  const double scale = scale_x_ != nullptr ? scale_x_->value_at(0, token % scale_x_->columns()) : 1;
  for (double& value : values) value *= scale;
  return values;
}

std::vector<Route> MoeWorkload::routes_of(std::int64_t token) const {
  std::vector<Route> routes;
  if (router_ != nullptr) routes = reference_routes(token_at(token), *router_, router_bias_, spec_.top_k);
  for (std::int64_t place = 0; ids_ != nullptr && place < spec_.top_k; ++place) {
    routes.push_back({static_cast<std::int64_t>(ids_->value_at(token, place)), weights_->value_at(token, place)});
  }
  for (Route& route : routes) route.id -= spec_.first_expert;
  std::erase_if(routes, [&](const Route& route) { return route.id < 0 || route.id >= spec_.experts.count; });
  return routes;
}

// Threads share out the routes, since a large layer's sample has too few tokens to keep them all busy.
void MoeWorkload::compute(Expected& expected) const {
  struct GroupedTile {
    std::size_t index;
    Route route;
    ExpertOutput output = {};
  };
  std::vector<GroupedTile> work_tiles;
  for (std::size_t index = 0; index < expected.rows.size(); ++index) {
    for (const Route& route : routes_of(expected.rows[index])) work_tiles.push_back({index, route});
  }
  parallel_for(std::ssize(work_tiles), 1, [&](std::int64_t begin, std::int64_t end) {
    for (GroupedTile& work_tile : std::span(work_tiles.begin() + begin, work_tiles.begin() + end)) {
      std::vector<double> token = token_at(expected.rows[work_tile.index]);
      if (spec_.x == DType::bf16 && spec_.experts.format.activations == DType::e4m3) round_token_to_e4m3(token);
      work_tile.output = reference_expert(token, work_tile.route.id, layers_->first, layers_->second,
                                          spec_.experts.gate_order, spec_.swiglu);
    }
  });
  for (const auto& [index, route, output] : work_tiles) {
    for (auto next = output.values.begin(); double& sum : expected.row(index)) sum += route.weight * *next++;
    expected.term_sizes[index] = std::hypot(expected.term_sizes[index], route.weight * std::sqrt(output.term_squares));
  }
}

void MoeWorkload::run(const Context& context) const {
  const auto& [first, second, allocated] = *layers_;
  const Experts experts{first.weights(), second.weights(),         first.bias(), second.bias(), first.scale(),
                        second.scale(),  spec_.experts.gate_order, spec_.swiglu};
  if (router_ != nullptr) {
    return moe(context, out_->view(), x_->view(), router_->view(), experts,
               {spec_.top_k, view_if_present(router_bias_), spec_.first_expert});
  }
  moe_experts(context, out_->view(), x_->view(), ids_->view(), weights_->view(), experts,
              {view_if_present(scale_x_), spec_.first_expert});
}

double MoeWorkload::flops() const {
  const double hidden =
      spec_.nominal_hidden_per_token.value_or(static_cast<double>(spec_.top_k * spec_.experts.hidden));
  return static_cast<double>(x_->element_count()) * ((2 * static_cast<double>(spec_.routed)) + (6 * hidden));
}

double MoeWorkload::bytes() const {
  return Workload::bytes() + (static_cast<double>(busy_experts_) *
                              (layers_->first.bytes_per_expert() + layers_->second.bytes_per_expert()));
}

}  // namespace ridgeline::workloads
