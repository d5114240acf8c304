// For the cost models: limits that are nearly equal hinder each other, so these are a little over their maximum.
#pragma once

#include <cmath>

namespace ridgeline::ops::matmul {

inline double slower_of(double x, double y) {
  const auto eighth_power = [](double value) {
    return (value * value * value * value) * (value * value * value * value);
  };
  return std::sqrt(std::sqrt(std::sqrt(eighth_power(x) + eighth_power(y))));
}

inline double slowest_of(double x, double y, double z) { return std::cbrt((x * x * x) + (y * y * y) + (z * z * z)); }

}  // namespace ridgeline::ops::matmul
