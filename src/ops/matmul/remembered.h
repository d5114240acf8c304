#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "runtime/device_facts.h"

namespace ridgeline::ops::matmul {

// Returns search(), which must depend only on the question and the device. A search for a plan takes several times as
// long as a launch, and a model repeats a few shapes, so each caller's recent answers are kept.
template <class Question, class Search>
auto remembered(const Question& question, const DeviceFacts& device, Search search) {
  constexpr std::size_t kRemembered = 128;
  using Key = std::pair<Question, std::array<std::int64_t, 6>>;
  using Entry = std::pair<Key, decltype(search())>;
  thread_local std::vector<Entry> recent;  // oldest first

  const Key key{question,
                {device.sm_count, device.shared_bytes_per_block, device.shared_bytes_per_sm, device.l2_bytes,
                 device.clusters_of_4, device.clusters_of_8}};
  const auto found = std::ranges::find(recent.rbegin(), recent.rend(), key, &Entry::first);
  if (found != recent.rend()) return found->second;
  if (recent.size() == kRemembered) recent.erase(recent.begin());
  return recent.emplace_back(key, search()).second;
}

}  // namespace ridgeline::ops::matmul
