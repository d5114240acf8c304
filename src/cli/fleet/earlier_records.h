// What an earlier run left in the folder, which must neither be lost nor pass for this run's word on a host.
#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "cli/fleet/hosts.h"
#include "probe/record/record.h"

namespace ridgeline::cli {

class EarlierRecords {
 public:
  explicit EarlierRecords(std::filesystem::path folder);

  // Makes way for the host's `fresh` records: each earlier one that they do not measure anew moves to "earlier/".
  // Returns those cards that the host should still have had, with no measurements. Throws Error.
  std::vector<probe::Record> retire(const Host& host, std::span<const probe::Record> fresh);

 private:
  struct Saved {
    std::filesystem::path file;
    probe::Record record;
  };

  void set_aside(const std::filesystem::path& file) const;

  std::filesystem::path folder_;
  std::map<std::string, std::vector<Saved>> by_address_;
};

}  // namespace ridgeline::cli
