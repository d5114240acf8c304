#include "cli/fleet/earlier_records.h"

#include <algorithm>

#include "probe/command/records.h"
#include "report/importers/import.h"
#include "report/record.h"
#include "ridgeline/error.h"
#include "runtime/text.h"

namespace ridgeline::cli {

namespace fs = std::filesystem;
using probe::Record;

EarlierRecords::EarlierRecords(fs::path folder) : folder_(std::move(folder)) {
  std::error_code unreadable;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_, unreadable)) {
    const fs::path& file = entry.path();
    if (!file.filename().string().starts_with("probe-") || !entry.is_regular_file(unreadable)) continue;
    try {
      report::Inputs inputs;
      report::import_file(file, inputs);
      if (inputs.probes.size() != 1 || file.filename() != file_name_of(inputs.probes[0])) continue;
      const std::string address = hosts_in(inputs.probes[0].host).front().address();
      by_address_[address].push_back({file, std::move(inputs.probes[0])});
    } catch (const InvalidArgument&) {
      continue;  // `fleet` did not write it
    }
  }
}

std::vector<Record> EarlierRecords::retire(const Host& host, std::span<const Record> fresh) {
  const auto node = by_address_.extract(host.address());
  if (!node) return {};
  const std::vector<Saved>& saved = node.mapped();
  std::vector<Record> missing;
  for (const auto& [file, old] : saved) {
    const auto now = std::ranges::find(fresh, old.card.uuid, [](const Record& one) { return one.card.uuid; });
    if (now != fresh.end() && now->stopped.empty() && file.filename() == file_name_of(*now)) continue;
    if (old.measurements.empty()) {
      std::error_code error;
      if (fs::remove(file, error); error) fail<Error>("cannot remove ", file, ": ", error.message());
    } else {
      set_aside(file);
    }
    if (now != fresh.end()) continue;
    missing.push_back(
        {.utc = report::utc_now(), .card = {.index = old.card.index, .name = old.card.name, .uuid = old.card.uuid}});
  }
  // A rental's address may pass to another machine, whose cards are others.
  const bool lost_cards = fresh.empty() || (fresh.size() < saved.size() && missing.size() < saved.size());
  return lost_cards ? missing : std::vector<Record>();
}

void EarlierRecords::set_aside(const fs::path& file) const {
  const fs::path shelf = folder_ / "earlier";
  std::error_code error;
  fs::create_directory(shelf, error);
  fs::path target = shelf / file.filename();
  for (int number = 2; fs::exists(target, error); ++number) {
    target = shelf / concat(file.stem().string(), '-', number, ".json");
  }
  fs::rename(file, target, error);
  if (error) fail<Error>("cannot move ", file, " to ", shelf, ": ", error.message());
}

}  // namespace ridgeline::cli
