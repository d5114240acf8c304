#include <unistd.h>

#include <filesystem>
#include <map>

#include "cli/commands.h"
#include "cli/fleet/earlier_records.h"
#include "cli/fleet/ssh.h"
#include "probe/command/records.h"
#include "probe/record/fleet.h"
#include "probe/record/text.h"
#include "report/reading/text_file.h"
#include "report/strings.h"
#include "ridgeline/error.h"
#include "runtime/text.h"

namespace ridgeline::cli {
namespace {

namespace fs = std::filesystem;
using probe::Record;

constexpr int kSshFailed = 255;
constexpr int kTimedOutOnHost = 124;

std::vector<Host> read_hosts(const std::string& path, const SshSettings& ssh) {
  constexpr std::size_t kLargestFile = std::size_t{4} << 20;
  try {
    std::vector<Host> hosts = hosts_in(report::decoded(report::read_bytes(path, kLargestFile)));
    require_distinct(hosts, ssh);
    return hosts;
  } catch (const InvalidArgument& fault) {
    fail<InvalidArgument>(path, ": ", fault.what());
  }
}

void require_file(const fs::path& path, std::string_view what) {
  std::error_code ignored;
  if (access(path.c_str(), R_OK) != 0 || fs::is_directory(path, ignored) || fs::is_fifo(path, ignored)) {
    fail<InvalidArgument>("cannot read ", path, ", ", what);
  }
}

fs::path program_to_copy(const std::optional<std::string>& given) {
  const fs::path path =
      given ? fs::path(*given) : fs::read_symlink("/proc/self/exe").replace_filename("ridgeline-standalone");
  require_file(path, "the program to copy; --program names it");
  return path;
}

// The cards and the hosts without any, as the answers come in.
class Harvest {
 public:
  Harvest(const References& references, const std::string& folder, Console& console)
      : references_(references), folder_(folder), earlier_(folder), console_(console) {}

  void add(const Host& host, JobResult result) {
    if (result.exit_code == kTimedOutOnHost && result.trouble.empty()) result.trouble = "timed out on the host";
    std::vector<Record> fresh;
    std::string why_missing = "the host no longer has this card; remove its file if that is as it should be";
    try {
      fresh = records_printed_by(result);
    } catch (const Error& failure) {
      why_missing = failure.what();
      const bool unknown_key = report::contains(why_missing, "Host key verification failed");
      const bool unreachable = result.exit_code == kSshFailed || !result.exit_code;
      failures_[host.label()] =
          concat(unreachable ? "Unreachable: " : "Not measured: ", host.label(), ": ", why_missing,
                 unknown_key ? " For a host that is new to you, give --accept-new-keys." : "", '\n');
    }
    for (Record& record : fresh) record.host = host.label();  // a pod's own name tells its renter nothing
    saving([&] {
      for (Record& record : earlier_.retire(host, fresh)) {
        record.host = host.label();
        record.stopped = why_missing;
        fresh.push_back(std::move(record));
      }
    });
    for (Record& record : fresh) keep(host, std::move(record));
  }

  Exit conclude(std::size_t host_count) const {
    if (!records_.empty()) console_.print(probe::fleet_text(records_));
    for (const auto& [label, line] : failures_) console_.print(line);
    console_.print(concat("Hosts: ", host_count - failures_.size(), " of ", host_count, " probed.",
                          records_.empty() ? "" : concat(" The records are in ", folder_, '.'), '\n'));
    if (const std::string mismatch = references_.mismatch_with(records_); !mismatch.empty()) {
      console_.complain(mismatch + ", so it was not used");
    }
    if (!probe::group_by_model(records_).repeated_uuids.empty()) return Exit::check_failed;
    const Exit exit = exit_for(records_);
    return exit == Exit::fine && (!failures_.empty() || !all_saved_) ? Exit::could_not_measure : exit;
  }

 private:
  // What cannot be saved is still shown.
  void saving(const std::function<void()>& step) {
    try {
      step();
    } catch (const Error& failure) {
      console_.complain(failure.what());
      all_saved_ = false;
    }
  }

  void keep(const Host& host, Record record) {
    record.price_per_hour = host.price_per_hour;
    record.reference = references_.of(record.card.name);
    saving([&] { save_record(folder_, record); });
    records_.push_back(std::move(record));
  }

  const References& references_;
  std::string folder_;
  EarlierRecords earlier_;
  Console& console_;
  std::vector<Record> records_;
  std::map<std::string, std::string> failures_;
  bool all_saved_ = true;
};

}  // namespace

Exit run_fleet(const FleetArguments& arguments, Console& console) {
  constexpr double kTimeToCopy = 300;
  const probe::Durations durations = durations_of(arguments.options);
  const SshSettings ssh{arguments.ssh_config, arguments.accept_new_keys,
                        arguments.timeout ? seconds_in(*arguments.timeout, "--timeout", 1, 48 * 3600)
                                          : patience_for(durations) + kTimeToCopy};
  if (arguments.timeout && ssh.timeout_seconds <= durations.soak_seconds) {
    throw InvalidArgument("--timeout must be longer than --soak");
  }
  if (ssh.config) require_file(*ssh.config, "the --ssh-config");
  std::vector<Host> hosts = read_hosts(arguments.hosts_file, ssh);
  const std::optional<double> price = arguments.price ? std::optional(price_in(*arguments.price)) : std::nullopt;
  const References references(arguments.options.baseline);
  const fs::path program = program_to_copy(arguments.program);
  create_record_folder(arguments.out);
  Harvest harvest(references, arguments.out, console);

  std::vector<Job> jobs;
  for (Host& host : hosts) {
    if (!host.price_per_hour) host.price_per_hour = price;
    jobs.push_back({ssh_command(host, ssh, probe_command(durations, "all")), program});
  }
  JobRunner runner;
  std::size_t done = 0;
  const auto show_progress = [&] {
    console.progress(concat("Probing: ", done, " of ", hosts.size(), " hosts are done"));
  };
  show_progress();
  runner.run(jobs, {arguments.parallel, ssh.timeout_seconds}, [&](std::size_t i, const JobResult& result) {
    harvest.add(hosts[i], result);
    ++done;
    show_progress();
  });
  return harvest.conclude(hosts.size());
}

}  // namespace ridgeline::cli
