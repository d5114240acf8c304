#pragma once

#include <bit>
#include <cstdint>

#include "runtime/portable.h"

namespace ridgeline {

// Divides by multiplying, since a GPU has no divide instruction. Both numbers must be below 2^31, and the divisor
// positive.
class Divisor {
 public:
  struct Result {
    int quotient;
    int remainder;
  };

  constexpr Divisor() = default;
  constexpr explicit Divisor(int value)
      : value_(value),
        shift_(static_cast<unsigned>(std::bit_width(static_cast<unsigned>(value - 1)))),
        multiplier_(static_cast<std::uint32_t>(ceil_div(std::uint64_t{1} << (31 + shift_), value))) {}

  RIDGELINE_HOST_DEVICE constexpr int value() const { return value_; }

  RIDGELINE_HOST_DEVICE constexpr Result divide(int dividend) const {
    const auto high =
        static_cast<std::uint32_t>(std::uint64_t{2 * static_cast<unsigned>(dividend)} * multiplier_ >> 32);
    const auto quotient = static_cast<int>(high >> shift_);
    return {quotient, dividend - (quotient * value_)};
  }

 private:
  int value_ = 1;
  unsigned shift_ = 0;
  std::uint32_t multiplier_ = 1U << 31;
};

}  // namespace ridgeline
