#include "ops/moe/check/reference.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

namespace ridgeline::workloads {
namespace {

// To `bits` significant ones, ties to even. Below 2^lowest the steps stop shrinking.
double rounded(double value, int bits, int lowest) {
  const double step = std::ldexp(1.0, std::max(std::ilogb(value), lowest) + 1 - bits);
  return std::nearbyint(value / step) * step;
}

// Unlike inner_product, this may add in several chains at once.
double dot(std::span<const double> a, std::span<const double> b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0);
}

double activation(double gate, double linear, const Swiglu& swiglu) {
  const double limit = swiglu.limit;
  gate = std::min(gate, limit);
  return gate / (1 + std::exp(-swiglu.alpha * gate)) * (std::clamp(linear, -limit, limit) + swiglu.linear_offset);
}

}  // namespace

std::vector<Route> reference_routes(std::span<const double> token, const GuardedTensor& router,
                                    const GuardedTensor* bias, std::int64_t top_k) {
  std::vector<Route> routes;
  for (std::int64_t id = 0; id < router.rows(); ++id) {
    const double offset = bias != nullptr ? bias->value_at(0, id) : 0;
    routes.push_back({id, rounded(dot(token, router.row_at(id)) + offset, 8, -126)});
  }
  std::ranges::stable_sort(routes, std::greater{}, &Route::weight);
  routes.resize(static_cast<std::size_t>(top_k));

  const double largest = routes.front().weight;
  double sum = 0;
  for (Route& route : routes) sum += route.weight = std::exp(route.weight - largest);
  for (Route& route : routes) route.weight /= sum;
  return routes;
}

void round_token_to_e4m3(std::span<double> token) {
  constexpr std::size_t kLength = ExpertsSpec::kScaleBlock;
  for (std::size_t first = 0; first < token.size(); first += kLength) {
    const std::span block = token.subspan(first, std::min(kLength, token.size() - first));
    double peak = 0;
    for (const double value : block) peak = std::max(peak, std::abs(value));
    if (peak == 0) continue;
    const double scale = std::ldexp(1.0, 7 - std::ilogb(peak));
    for (double& value : block) value = rounded(value * scale, 4, -6) / scale;
  }
}

ExpertOutput reference_expert(std::span<const double> token, std::int64_t expert, const ExpertLayer& first,
                              const ExpertLayer& second, GateOrder order, const Swiglu& swiglu) {
  std::vector<double> weights(token.size());
  const auto first_product = [&](std::int64_t column) {
    const std::int64_t row = (expert * first.rows_per_expert()) + column;
    first.read_row(row, weights);
    return dot(token, weights) + first.bias_of(row);
  };
  std::vector<double> hidden;
  for (std::int64_t i = 0, count = first.rows_per_expert() / 2; i < count; ++i) {
    const bool stacked = order == GateOrder::stacked;
    const double gate = first_product(stacked ? i : 2 * i);
    hidden.push_back(activation(gate, first_product(stacked ? count + i : (2 * i) + 1), swiglu));
  }

  ExpertOutput output{std::vector<double>(token.size())};
  std::vector<double> terms(hidden.size());
  for (std::int64_t row = expert * second.rows_per_expert(); double& value : output.values) {
    second.read_row(row, terms);
    std::ranges::transform(terms, hidden, terms.begin(), std::multiplies{});
    const double bias = second.bias_of(row++);
    value = std::reduce(terms.begin(), terms.end(), bias);
    output.term_squares += dot(terms, terms) + (bias * bias);
  }
  return output;
}

}  // namespace ridgeline::workloads
