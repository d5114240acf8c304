// The result file of `bench`, as docs/results.md describes it.
#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "harness/workloads/result.h"
#include "report/other_load.h"

namespace ridgeline::report {

inline constexpr std::array<std::string_view, 3> kStatusNames{"ok", "wrong", "skipped"};
constexpr std::string_view name_of(workloads::Status status) {
  return kStatusNames.at(static_cast<std::size_t>(status));
}

struct Meta {
  std::string device;
  std::string backend;
  std::string utc;
  std::string ridgeline_version;
  std::string commit;
  std::string cuda_driver = {};                   // empty on the CPU
  std::map<std::string, std::string> peers = {};  // their versions
  bool complete = false;
  OtherLoad load_before = {};
  OtherLoad load_after = {};
  std::string throttled = {};  // why, if the card was
};

// What goes above each table of a run on a throttled or shared card; otherwise empty.
std::string warning_of(const Meta& meta);

struct Record {
  Meta meta;
  std::vector<workloads::Result> rows = {};
};

// As "2026-01-31T12:00:00Z".
std::string utc_now();

// One row a line, so that two records compare well as text.
std::string to_json(const Record& record);

}  // namespace ridgeline::report
