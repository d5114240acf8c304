#pragma once

#include <optional>
#include <span>
#include <vector>

namespace ridgeline::report {

// Interpolates between the two nearest values, of which there must be some.
double quantile(std::vector<double> values, double fraction);
// Of those that are known, unless they are fewer than that.
std::optional<double> median_of(const std::vector<std::optional<double>>& values, std::size_t fewest = 1);
double geometric_mean(const std::vector<double>& ratios);

// A cost, such as a time, that should neither fall as the work grows nor grow faster than it. Both are above zero.
struct Sample {
  double work;
  double cost;
};

// For each sample, in order of size: its cost over the nearest that its neighbours allow, if it is one of a run that
// strays far from them; else 1.
std::vector<double> distances_from_trend(std::span<const Sample> samples);

}  // namespace ridgeline::report
