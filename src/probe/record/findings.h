// What the rules of a verdict gather.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <vector>

#include "probe/record/tests.h"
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

}  // namespace ridgeline::probe
