#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <utility>

#include "harness/workloads/values.h"

namespace ridgeline::workloads {

// The choices that make up a drawn problem. Tests take them from RapidCheck, which can then shrink a failure.
class Random {
 public:
  using Source = std::function<std::int64_t(std::int64_t low, std::int64_t high)>;

  explicit Random(Source source) : source_(std::move(source)) {}

  static Random seeded(std::uint64_t seed) {
    return Random([state = scramble(seed)](std::int64_t low, std::int64_t high) mutable {
      return low + static_cast<std::int64_t>(scramble(state++) % static_cast<std::uint64_t>(high - low + 1));
    });
  }

  // Both ends can come up.
  std::int64_t operator()(std::int64_t low, std::int64_t high) const { return source_(low, high); }
  bool one_in(std::int64_t count) const { return source_(1, count) == count; }

  template <class Item, class... Others>
  Item pick(Item first, Others... others) const {
    return std::array<Item, 1 + sizeof...(Others)>{first, others...}.at(source_(0, sizeof...(Others)));
  }

 private:
  Source source_;
};

}  // namespace ridgeline::workloads
