#include <unistd.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "probe/command/machine.h"
#include "probe/command/records.h"
#include "probe/record/json.h"
#include "probe/record/text.h"
#include "report/output_file.h"
#include "report/record.h"
#include "report/strings.h"
#include "ridgeline/error.h"
#include "ridgeline/version.h"
#include "runtime/build_commit.h"
#include "runtime/cuda/device.h"
#include "runtime/text.h"

namespace ridgeline::cli {
namespace {

using probe::Record;

Machine this_machine() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return {.name = name.data(),
          .card_count = cuda_device_count(),
          .why_no_card = gpu::why_no_cuda_device(),
          .cuda_driver = cuda_device_count() > 0 ? cuda_driver_version() : "",
          .card = probe::cuda_hardware,
          .nvml = harness::nvml::system_library,
          .program = {"/proc/self/exe"}};
}

std::vector<int> chosen_cards(const std::string& device, const Machine& machine) {
  const int index = device == "all" ? 0 : report::parsed<int>(device).value_or(-1);
  if (index < 0) {
    fail<InvalidArgument>("--device takes a card's number, from 0, or all; got '", report::printable(device), "'");
  }
  if (machine.card_count == 0) fail<DeviceError>("not measured: there is no GPU (", machine.why_no_card, ")");
  if (index >= machine.card_count) {
    fail<InvalidArgument>("there is no card ", index, "; the last is ", machine.card_count - 1);
  }
  std::vector<int> cards(device == "all" ? machine.card_count : 1);
  std::iota(cards.begin(), cards.end(), index);
  return cards;
}

// Where the records go: to the terminal, and to --out.
class Outlet {
 public:
  Outlet(const ProbeArguments& arguments, Console& console) : json_(arguments.json), console_(console) {
    if (!arguments.out) return;
    std::error_code ignored;
    if (arguments.out->ends_with('/') || std::filesystem::is_directory(*arguments.out, ignored)) {
      folder_ = arguments.out;
    } else if (std::filesystem::equivalent(*arguments.out, arguments.options.baseline.value_or(""), ignored)) {
      fail<InvalidArgument>("cannot write ", *arguments.out, ": it is the --baseline");
    } else {
      file_.emplace(*arguments.out);
    }
  }

  // Left until nothing else can be refused, so that a refusal leaves no folder behind.
  void create_folder() const {
    if (folder_) create_record_folder(*folder_);
  }

  // Returns whether they were saved. They are saved first, as printing can end the process, and printed in any case.
  bool deliver(std::span<const Record> records) const {
    std::string failure;
    try {
      if (file_) file_->write(probe::to_json(records));
      for (const Record& record : records) {
        if (folder_) save_record(*folder_, record);
      }
    } catch (const Error& error) {
      failure = error.what();
    }
    console_.print(json_ ? probe::to_json(records) : text_of(records));
    if (!failure.empty()) console_.complain(failure);
    return failure.empty();
  }

 private:
  static std::string text_of(std::span<const Record> records) {
    if (records.size() == 1) return probe::card_text(records.front());
    std::string text;
    for (const Record& record : records) text += probe::card_text(record) + '\n';
    return text + probe::fleet_text(records);
  }

  bool json_;
  Console& console_;
  std::optional<report::OutputFile> file_;
  std::optional<std::string> folder_;
};

Record blank_record(int index, const Machine& machine, const References& references) {
  Record record{.host = machine.name,
                .utc = report::utc_now(),
                .ridgeline_version = std::string(version()),
                .commit = std::string(build_commit()),
                .card = {.index = index}};
  try {
    record.card = machine.card(index)->identify();
  } catch (const DeviceError& failure) {
    record.stopped = failure.what();
  }
  record.card.cuda_driver = machine.cuda_driver;
  record.reference = references.of(record.card.name);
  return record;
}

struct Session {
  const Machine& machine;
  const probe::Durations& durations;
  const Outlet& outlet;
  Console& console;

  Exit conclude(std::span<const Record> records) const {
    const bool saved = outlet.deliver(records);
    const Exit exit = exit_for(records);
    return exit == Exit::fine && !saved ? Exit::could_not_measure : exit;
  }

  Exit probe_one(Record record) const {
    std::optional<Record> so_far = record;
    Interruption interruption([&] {
      if (!so_far) return;
      so_far->stopped = "interrupted";
      conclude({&*so_far, 1});
    });
    const std::unique_ptr<probe::Hardware> hardware = machine.card(record.card.index);
    harness::Telemetry telemetry(record.card, machine.nvml);
    probe::probe_card(record, *hardware, telemetry, durations, [&](const Record& now, const std::string& next) {
      interruption.hold_during([&] {
        so_far = now;
        console.progress(concat("Probing ", now.card.name, ": ", next));
      });
    });
    Exit exit{};
    interruption.hold_during([&] {
      so_far.reset();
      exit = conclude({&record, 1});
    });
    return exit;
  }

  // Each card has a process of its own, since a card that faults or hangs can take its process's other cards with it.
  Exit probe_several(std::vector<Record> records) const {
    std::vector<Job> jobs;
    for (const Record& record : records) {
      Job& job = jobs.emplace_back(Job{machine.program});
      std::ranges::copy(probe_command(durations, concat(record.card.index)), std::back_inserter(job.command));
    }
    JobRunner runner;
    console.progress(concat("Probing ", records.size(), " cards together"));
    runner.run(jobs, {jobs.size(), patience_for(durations)}, [&](std::size_t i, const JobResult& result) {
      try {
        Record measured = records_printed_by(result).front();
        measured.reference = records[i].reference;
        records[i] = std::move(measured);
      } catch (const Error& failure) {
        records[i].stopped = failure.what();
      }
    });

    std::vector<Record*> ring;
    for (Record& record : records) {
      if (record.stopped.empty() && record.card.lost.empty()) ring.push_back(&record);
    }
    for (std::size_t i = 0; i < ring.size() && ring.size() > 1; ++i) {
      copy_between(*ring[i], ring[(i + 1) % ring.size()]->card.index, runner.interrupted());
    }
    return conclude(records);
  }

  void copy_between(Record& record, int peer, bool interrupted) const {
    if (interrupted) {
      record.stopped = "interrupted";
      return;
    }
    console.progress(concat("Copying from card ", record.card.index, " to card ", peer));
    harness::Telemetry telemetry(record.card, machine.nvml);
    probe::probe_card_to_card(record, peer, *machine.card(record.card.index), telemetry, durations);
  }
};

}  // namespace

Exit run_probe(const ProbeArguments& arguments, const Machine& machine, Console& console) {
  const probe::Durations durations = durations_of(arguments.options);
  const References references(arguments.options.baseline);
  Outlet outlet(arguments, console);
  std::vector<Record> records;
  for (const int index : chosen_cards(arguments.device, machine)) {
    records.push_back(blank_record(index, machine, references));
  }
  if (const std::string mismatch = references.mismatch_with(records); !mismatch.empty()) {
    throw InvalidArgument(mismatch);
  }
  outlet.create_folder();
  const Session session{machine, durations, outlet, console};
  return records.size() == 1 ? session.probe_one(records.front()) : session.probe_several(records);
}

Exit run_probe(const ProbeArguments& arguments, Console& console) {
  return run_probe(arguments, this_machine(), console);
}

}  // namespace ridgeline::cli
