// What the rules of a verdict gather.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <vector>

#include "probe/record/tests.h"

namespace ridgeline::probe {

// Tests that share a remark are named together, in the order in which the remarks first came.
class Remarks {
 public:
  void add(const std::string& remark, Test test) {
    auto entry = std::ranges::find(entries_, remark, &Entry::remark);
    if (entry == entries_.end()) entry = entries_.insert(entry, {remark});
    if (std::ranges::count(entry->tests, name_of(test)) == 0) entry->tests.push_back(name_of(test));
  }

  void append_to(std::vector<std::string>& lines) const {
    for (const Entry& entry : entries_) {
      lines.push_back(fmt::format("{} ({})", entry.remark, fmt::join(entry.tests, ", ")));
    }
  }

 private:
  struct Entry {
    std::string remark;
    std::vector<std::string_view> tests = {};
  };

  std::vector<Entry> entries_;
};

struct Findings {
  std::vector<std::string> faults;
  std::vector<std::string> gaps;
  std::vector<std::string> notes;
};

}  // namespace ridgeline::probe
