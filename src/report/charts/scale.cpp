#include "report/charts/scale.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace ridgeline::report {
namespace {

constexpr double kMostSteps = 7;

double round_step(double least_step) {
  const double power = std::pow(10, std::floor(std::log10(least_step)));
  for (const double multiple : {1, 2, 5}) {
    if (multiple * power >= least_step) return multiple * power;
  }
  return 10 * power;
}

}  // namespace

Scale Scale::linear(double most, bool binary) {
  if (most <= 0) most = 1;
  const double step = binary ? std::exp2(std::ceil(std::log2(most / (kMostSteps + 1)))) : round_step(most / kMostSteps);
  Scale scale;
  for (int i = 0; (i - 1) * step < most; ++i) scale.ticks.push_back(i * step);
  scale.most = scale.ticks.back();
  return scale;
}

Scale Scale::logarithmic(double least, double most, double base) {
  const double margin = std::max(std::pow(most / least, 0.04), 1.02);
  Scale scale;
  scale.is_logarithmic_ = true;
  scale.least = least / margin;
  scale.most = most * margin;
  const double low = std::log(scale.least) / std::log(base);
  const double high = std::log(scale.most) / std::log(base);
  const int stride = static_cast<int>(std::ceil((high - low) / (kMostSteps + 2)));
  const bool has_room_between = base == 10 && high - low < 2.7;
  for (int power = static_cast<int>(std::floor(low / stride)) * stride; power <= high; power += stride) {
    for (const double multiple : {1, 2, 5}) {
      const double tick = multiple * std::pow(base, power);
      if (tick >= scale.least && tick <= scale.most && (multiple == 1 || has_room_between)) scale.ticks.push_back(tick);
    }
  }
  if (scale.ticks.size() > 1) return scale;
  scale.ticks.clear();
  const double step = round_step((scale.most - scale.least) / kMostSteps);
  for (int i = static_cast<int>(std::ceil(scale.least / step)); i * step <= scale.most; ++i)
    scale.ticks.push_back(i * step);
  return scale;
}

double Scale::share(double value) const {
  return is_logarithmic_ ? std::log(value / least) / std::log(most / least) : (value - least) / (most - least);
}

std::string tick_label(double value) { return fmt::format("{:.{}g}", value, value < 1e7 ? 7 : 3); }

}  // namespace ridgeline::report
