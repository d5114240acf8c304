// What `probe` and `fleet` both do with records: collect them, give them a reference, save them and sum them up.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cli/commands.h"
#include "probe/command/processes.h"
#include "probe/measure/prober.h"
#include "probe/record/record.h"

namespace ridgeline::cli {

// The records that a job printed with `probe --json`, amid whatever a login script adds. Throws Error, with the job's
// own words, if there are none.
std::vector<probe::Record> records_printed_by(const JobResult& job);

// The built-in healthy references, behind those of a --baseline file.
class References {
 public:
  // Throws InvalidArgument unless the file holds a card that is not bad and has rates.
  explicit References(const std::optional<std::string>& baseline);

  std::optional<probe::Reference> of(const std::string& model) const;
  // A complaint if there is a baseline and it fits none of the cards; else empty.
  std::string mismatch_with(std::span<const probe::Record> records) const;

 private:
  const probe::Reference* baseline_for(const std::string& model) const;

  std::optional<std::string> path_;
  std::vector<probe::Reference> baselines_;
};

// By its host and UUID.
std::string file_name_of(const probe::Record& record);

// For a file a card. Throws InvalidArgument now if writing there would fail later.
void create_record_folder(const std::filesystem::path& folder);
// Throws Error.
void save_record(const std::filesystem::path& folder, const probe::Record& record);

// A bad card outweighs one that was not measured.
Exit exit_for(std::span<const probe::Record> records);

// Reads "90", "90s", "10m" or "1.5h". Throws InvalidArgument, naming the option, unless it is within the limits.
double seconds_in(const std::string& text, const char* option, double least, double most);

// --seconds and --soak, checked.
probe::Durations durations_of(const ProbeOptions& options);
// The arguments that make another process probe for as long, and print its records.
std::vector<std::string> probe_command(const probe::Durations& durations, const std::string& device);
// Far more than a sound card needs.
double patience_for(const probe::Durations& durations);

}  // namespace ridgeline::cli
