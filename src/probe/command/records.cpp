#include "probe/command/records.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "probe/record/json.h"
#include "probe/record/rates.h"
#include "probe/record/verdict.h"
#include "report/cards.h"
#include "report/importers/import.h"
#include "report/output_file.h"
#include "report/strings.h"
#include "ridgeline/error.h"
#include "runtime/text.h"

namespace ridgeline::cli {
namespace {

using probe::Outcome;
using probe::Record;

std::string last_words_of(const JobResult& job) {
  constexpr std::size_t kLongest = 300;
  const std::string_view err = std::string_view(job.err).substr(0, job.err.find_last_not_of(" \r\n") + 1);
  std::string_view line = err.substr(err.rfind('\n') + 1);
  if (constexpr std::string_view kPrefix = "ridgeline: "; line.starts_with(kPrefix)) line.remove_prefix(kPrefix.size());
  return report::shortened(report::printable(line), kLongest);
}

// Nothing that a host calls itself or its card can lead out of the folder.
std::string name_part(std::string_view text) {
  constexpr std::size_t kLongest = 100;
  std::string part(text.substr(text.size() - std::min(text.size(), kLongest)));
  std::ranges::replace_if(
      part, [](char c) { return !report::is_letter(c) && !report::is_digit(c) && c != '.' && c != '-'; }, '_');
  return part;
}

}  // namespace

std::vector<Record> records_printed_by(const JobResult& job) {
  const std::string_view out = job.out;
  const std::size_t begin = out.find(concat(R"({"format":")", probe::kFormat, '"'));
  if (begin == std::string_view::npos) {
    const std::string words = report::joined({job.trouble, last_words_of(job)}, "; ");
    fail<Error>(words.empty() ? concat("it printed no record, and exited with ", job.exit_code.value_or(-1)) : words);
  }
  constexpr std::string_view kEnd = "\n]}\n";
  const std::size_t end = std::min(out.find(kEnd, begin), out.size()) + kEnd.size();
  std::vector<Record> records;
  try {
    records = report::import_bytes(std::string(out.substr(begin, end - begin)), "").probes;
  } catch (const InvalidArgument& fault) {
    fail<Error>(report::joined({job.trouble, "its record cannot be read: " + report::printable(fault.what())}, "; "));
  }
  if (records.empty()) throw Error("its record is not a probe's");
  for (Record& record : records) {
    if (!record.stopped.empty() && !job.trouble.empty()) record.stopped = job.trouble;
  }
  return records;
}

References::References(const std::optional<std::string>& baseline) : path_(baseline) {
  if (!baseline) return;
  report::Inputs inputs;
  report::import_file(*baseline, inputs);
  std::vector<Record>& records = inputs.probes.empty() ? inputs.gpubench_cards : inputs.probes;
  std::string objection = "it holds no card's rates; give a probe file or gpubench's results";
  for (Record& record : records) {
    record.reference.reset();  // the user says that these rates are the healthy ones
    const probe::Verdict verdict = probe::judge(record);
    probe::Reference reference =
        probe::reference_from(record, report::joined({"a baseline", record.host, record.utc}, ", "));
    if (verdict.outcome == Outcome::bad) {
      objection = "its card is not healthy: " + report::printable(verdict.reasons.front());
    } else if (!reference.rates.empty()) {
      baselines_.push_back(std::move(reference));
    }
  }
  if (baselines_.empty()) fail<InvalidArgument>("--baseline ", *baseline, ": ", objection);
}

// By id, since gpubench's JSON spells "NVIDIA GeForce RTX 4090" as "rtx-4090".
const probe::Reference* References::baseline_for(const std::string& model) const {
  const auto id_of = [](const probe::Reference& one) { return report::model_id(one.model); };
  const auto found = std::ranges::find(baselines_, report::model_id(model), id_of);
  return found == baselines_.end() ? nullptr : &*found;
}

std::optional<probe::Reference> References::of(const std::string& model) const {
  const probe::Reference* baseline = baseline_for(model);
  return baseline == nullptr ? probe::healthy_reference_of(model) : *baseline;
}

std::string References::mismatch_with(std::span<const Record> records) const {
  const auto has_baseline = [&](const Record& record) { return baseline_for(record.card.name) != nullptr; };
  if (!path_ || records.empty() || std::ranges::any_of(records, has_baseline)) return "";
  return concat("--baseline ", *path_, " holds no healthy ", report::printable(records.front().card.name));
}

void create_record_folder(const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) fail<InvalidArgument>("cannot create the folder ", folder, ": ", error.message());
  const report::OutputFile trial(folder / "probe.json");
}

void save_record(const std::filesystem::path& folder, const Record& record) {
  report::OutputFile(folder / file_name_of(record)).write(probe::to_json({&record, 1}));
}

std::string file_name_of(const Record& record) {
  const std::string card = record.card.uuid.empty() ? concat("card", record.card.index) : name_part(record.card.uuid);
  return concat("probe-", name_part(record.host), '-', card, ".json");
}

Exit exit_for(std::span<const Record> records) {
  Outcome worst = records.empty() ? Outcome::not_measured : Outcome::pass;
  for (const Record& record : records) worst = std::min(worst, probe::judge(record).outcome);
  if (worst == Outcome::pass) return Exit::fine;
  return worst == Outcome::bad ? Exit::check_failed : Exit::could_not_measure;
}

double seconds_in(const std::string& text, const char* option, double least, double most) {
  static const std::map<std::string, double, std::less<>> units{{"", 1}, {"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}};
  double number = 0;
  const char* const end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data(), end, number);
  const auto unit = units.find(report::trimmed(std::string_view(rest, end)));
  if (error != std::errc() || unit == units.end()) {
    fail<InvalidArgument>(option, " takes a time such as 90s, 10m or 2h, got '", report::printable(text), "'");
  }
  const double seconds = number * unit->second;
  if (!(seconds >= least && seconds <= most)) {
    fail<InvalidArgument>(option, " must be from ", least, " to ", most, " seconds, got ", text);
  }
  return seconds;
}

probe::Durations durations_of(const ProbeOptions& options) {
  probe::Durations durations;
  if (options.seconds) durations.seconds = seconds_in(*options.seconds, "--seconds", 0.1, 600);
  if (options.soak) durations.soak_seconds = seconds_in(*options.soak, "--soak", 1, 24 * 3600);
  return durations;
}

std::vector<std::string> probe_command(const probe::Durations& durations, const std::string& device) {
  std::vector<std::string> words{"probe", "--json", "--device", device, "--seconds", concat(durations.seconds)};
  if (durations.soak_seconds > 0) words.insert(words.end(), {"--soak", concat(durations.soak_seconds)});
  return words;
}

double patience_for(const probe::Durations& durations) {
  return 500 + (50 * durations.seconds) + (1.25 * durations.soak_seconds);
}

}  // namespace ridgeline::cli
