#include "report/statistics.h"

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "runtime/collections.h"

namespace ridgeline::report {
namespace {

constexpr double kSmooth = 1.15;
constexpr double kFarOff = 1.4;
constexpr std::size_t kNeighbours = 5;
constexpr std::size_t kFewestForTrend = 3;

bool within(double ratio, double limit) { return ratio <= limit && ratio >= 1 / limit; }

double distance(const Sample& sample, const Sample& neighbour) {
  const double in_step = neighbour.cost * sample.work / neighbour.work;
  return sample.cost / std::clamp(sample.cost, std::min(neighbour.cost, in_step), std::max(neighbour.cost, in_step));
}

std::span<const Sample> longest_smooth_stretch(std::span<const Sample> samples) {
  std::span<const Sample> longest;
  for (std::size_t i = 0, first = 0; i < samples.size(); ++i) {
    if (i > 0 && !within(distance(samples[i], samples[i - 1]), kSmooth)) first = i;
    if (i + 1 - first > longest.size()) longest = samples.subspan(first, i + 1 - first);
  }
  return longest;
}

// Keeps the runs of rough samples in which at least one is far off.
void keep_far_runs(std::vector<double>& distances) {
  for (auto first = distances.begin(); first != distances.end();) {
    const auto last = std::find(first, distances.end(), 1.0);
    if (std::all_of(first, last, [](double one) { return within(one, kFarOff); })) std::fill(first, last, 1.0);
    first = std::find_if(last, distances.end(), [](double one) { return one != 1; });
  }
}

}  // namespace

double quantile(std::vector<double> values, double fraction) {
  std::ranges::sort(values);
  const double place = fraction * static_cast<double>(values.size() - 1);
  const auto below = static_cast<std::size_t>(place);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)], place - std::floor(place));
}

std::optional<double> median_of(const std::vector<std::optional<double>>& values, std::size_t fewest) {
  std::vector<double> known;
  for (const std::optional<double>& value : values) {
    if (value) known.push_back(*value);
  }
  return known.size() < fewest ? std::nullopt : std::optional(quantile(known, 0.5));
}

double geometric_mean(const std::vector<double>& ratios) {
  double sum_of_logs = 0;
  for (const double ratio : ratios) sum_of_logs += std::log(ratio);
  return std::exp(sum_of_logs / static_cast<double>(ratios.size()));
}

// Bad samples come in runs, which would outvote good ones in a moving median. So this starts inside the longest smooth
// stretch and walks outwards, judging each sample by the nearest that it trusts.
std::vector<double> distances_from_trend(std::span<const Sample> samples) {
  std::vector<double> distances(samples.size(), 1);
  const std::span<const Sample> stretch = longest_smooth_stretch(samples);
  if (stretch.size() < kFewestForTrend) return distances;
  const std::ptrdiff_t start = &stretch[stretch.size() / 2] - samples.data();

  for (const std::ptrdiff_t step : {-1, 1}) {
    std::vector<Sample> trusted{samples[start - step], samples[start]};
    for (std::ptrdiff_t i = start + step; i >= 0 && i < std::ssize(samples); i += step) {
      std::vector<double> votes = transformed(trusted, [&](const Sample& one) { return distance(samples[i], one); });
      const bool follows_on = within(votes.back(), kSmooth);
      std::ranges::sort(votes);
      if (const double median = votes[votes.size() / 2]; !follows_on && !within(median, kSmooth)) {
        distances[i] = median;
        continue;
      }
      if (trusted.size() == kNeighbours) trusted.erase(trusted.begin());
      trusted.push_back(samples[i]);
    }
  }
  keep_far_runs(distances);
  return distances;
}

}  // namespace ridgeline::report
