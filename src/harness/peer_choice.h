#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

namespace ridgeline::harness {

// The peers that a run times: all, or else only those named.
struct PeerChoice {
  std::optional<std::vector<std::string>> names = {};

  bool has(const std::string& peer) const { return !names || std::ranges::count(*names, peer) > 0; }
};

}  // namespace ridgeline::harness
