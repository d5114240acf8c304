// What the rules of a verdict gather.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <vector>

#include "probe/record/record.h"
#include "runtime/collections.h"

namespace ridgeline::probe {

// Tests that share a remark are named together, in the order in which the remarks first came.
class Remarks {
 public:
  void add(const std::string& remark, Test test) {
    const Entry entry{remark, name_of(test)};
    if (std::ranges::count(entries_, entry) == 0) entries_.push_back(entry);
  }

  void append_to(std::vector<std::string>& lines) const {
    for (const std::vector<Entry>& same : grouped_by(entries_, &Entry::first))
      lines.push_back(fmt::format("{} ({})", same[0].first, fmt::join(transformed(same, &Entry::second), ", ")));
  }

 private:
  using Entry = std::pair<std::string, std::string_view>;
  std::vector<Entry> entries_;
};

struct Findings {
  std::vector<std::string> faults;
  std::vector<std::string> gaps;
  std::vector<std::string> notes;
};

// Whether a card is fast enough: against a healthy card of its model, or else against its own ratings.
// Returns the figures that a pass would rest on; empty if nothing could be judged.
std::string judge_speed(const Record& record, Findings& findings);

// The percentage of its rated clock that a sound card holds. At their power caps, healthy H100s and H200s hold 67 to
// 70, and RTX boards, whose top clock lies far above their boost clock, 54 to 61. The margins allow for other models.
double least_of_rated_clock(const Card& card, std::optional<double> power_w);

}  // namespace ridgeline::probe
