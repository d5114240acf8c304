#include "harness/workloads/values.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>
#include <vector>

#include "runtime/elements.h"

namespace ridgeline::workloads {
namespace {

constexpr std::size_t kPoolSize = std::size_t{1} << 16;

// Drawing from a pool is many times faster than a logarithm and a cosine for each element.
const std::vector<double>& normal_pool() {
  static const std::vector<double> pool = [] {
    const auto uniform = [](std::uint64_t index) {
      return (static_cast<double>(scramble(index) >> 12U) + 0.5) / 0x1p52;
    };
    std::vector<double> values(kPoolSize);
    for (std::size_t i = 0; i < kPoolSize; i += 2) {
      values[i] = std::sqrt(-2 * std::log(uniform(i))) * std::cos(2 * std::numbers::pi * uniform(i + 1));
      values[i + 1] = -values[i];  // so that the mean is exactly zero
    }
    return values;
  }();
  return pool;
}

template <class Element>
Element rounded(double value) {
  if constexpr (std::is_integral_v<Element>) {
    using Limits = std::numeric_limits<Element>;
    return static_cast<Element>(std::clamp<double>(std::round(value), Limits::min(), Limits::max()));
  } else {
    return static_cast<Element>(value);
  }
}

template <class Element>
using BitsOf = std::conditional_t<sizeof(Element) == 1, std::uint8_t, std::uint16_t>;

// Every value of a narrow floating-point type, by its bits: CUDA's conversions are slow on the host.
template <class Element>
const std::vector<float>& all_values() {
  static const std::vector<float> table = [] {
    std::vector<float> values(std::size_t{1} << (8 * sizeof(Element)));
    for (std::size_t i = 0; i < values.size(); ++i) {
      const auto bits = static_cast<BitsOf<Element>>(i);
      Element element;
      std::memcpy(static_cast<void*>(&element), &bits, sizeof(bits));
      values[i] = static_cast<float>(element);
    }
    return values;
  }();
  return table;
}

}  // namespace

void fill_values(void* array, DType dtype, const Run& run, const Normal& normal, std::uint64_t seed) {
  const std::vector<double>& pool = normal_pool();
  const std::uint64_t stream = scramble(seed);
  with_element_type(dtype, [&]<class Element>(std::type_identity<Element>) {
    const auto element_for = [&](double draw) {
      const double value = normal.mean + (normal.deviation * draw);
      return rounded<Element>(normal.step == 0 ? value : std::round(value / normal.step) * normal.step);
    };
    // Rounding is the slow part, so a long run rounds the pool instead.
    std::vector<Element> elements(run.count > 2 * std::ssize(pool) ? kPoolSize : 0);
    for (std::size_t i = 0; i < elements.size(); ++i) elements[i] = element_for(pool[i]);
    for (std::int64_t i = 0; i < run.count; ++i) {
      const std::int64_t index = run.first + (i * run.stride);
      const std::size_t place = scramble(stream + static_cast<std::uint64_t>(index)) % kPoolSize;
      static_cast<Element*>(array)[index] = elements.empty() ? element_for(pool[place]) : elements[place];
    }
  });
}

void read_values(const void* array, DType dtype, std::int64_t first, std::int64_t stride, std::span<double> values) {
  with_element_type(dtype, [&]<class Element>(std::type_identity<Element>) {
    std::int64_t index = first - stride;
    if constexpr (std::is_arithmetic_v<Element>) {
      for (double& value : values) value = static_cast<const Element*>(array)[index += stride];
    } else {
      const std::vector<float>& table = all_values<Element>();
      for (double& value : values) value = table[static_cast<const BitsOf<Element>*>(array)[index += stride]];
    }
  });
}

}  // namespace ridgeline::workloads
