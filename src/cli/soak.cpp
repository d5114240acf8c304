#include "harness/soak.h"

#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <map>
#include <thread>

#include "cli/commands.h"
#include "harness/workloads/choices.h"
#include "probe/command/records.h"
#include "report/table.h"

namespace ridgeline::cli {
namespace {

using workloads::DrawnCases;

// Above what pools of memory, and kernels that load at their first call, add late in a run.
constexpr std::int64_t kAllowedGrowth = std::int64_t{64} << 20;

struct Round {
  std::uint64_t seed;
  std::vector<std::string> ops = {};
  std::vector<workloads::EdgeCase> problems = {};

  std::string text() const {
    std::string lines = concat("the round of --seed ", seed, ":\n");
    for (const workloads::EdgeCase& problem : problems) lines += concat("  ", problem.label, '\n');
    return lines;
  }
};

Round draw_round(std::uint64_t seed, std::span<const DrawnCases> sources, int streams, Device device) {
  const auto random = workloads::Random::seeded(seed);
  Round round{seed};
  for (int stream = 0; stream < streams; ++stream) {
    const DrawnCases& source = sources[static_cast<std::size_t>(random(0, std::ssize(sources) - 1))];
    round.ops.push_back(source.op);
    round.problems.push_back(source.draw(random, device.kind == Device::Kind::cuda));
  }
  return round;
}

// If the thread lives for that long, it ends the process as a failed check. Nothing less gets past a hung kernel.
std::jthread watch_for_hang(const Round& round, std::chrono::duration<double> patience, Console& console) {
  return std::jthread([&round, patience, &console](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    if (std::condition_variable_any().wait_for(lock, stop, patience, [&] { return stop.stop_requested(); })) return;
    console.print(concat("FAILED: a hang in ", round.text()));
    std::_Exit(static_cast<int>(Exit::check_failed));
  });
}

class Findings {
 public:
  Findings(Device device, Console& console) : console_(console), memories_{{"host", cpu_device()}} {
    if (device.kind == Device::Kind::cuda) memories_.push_back({"card", device});
  }

  void add(const Round& round, const std::vector<std::string>& faults) {
    for (std::size_t i = 0; i < faults.size(); ++i) {
      Tally& tally = tallies_[round.ops[i]];
      ++tally.problems;
      if (faults[i].empty()) continue;
      ++tally.wrong;
      console_.print(concat("FAILED with --seed ", round.seed, ": ", round.problems[i].label, "\n  ", faults[i], '\n'));
    }
    for (Memory& memory : memories_) memory.readings.push_back(harness::bytes_in_use(memory.device));
  }

  Exit conclude() const {
    bool fine = true;
    std::vector<report::Cells> rows{{"op", "problems", "wrong"}};
    for (const auto& [op, tally] : tallies_) {
      rows.push_back({op, concat(tally.problems), concat(tally.wrong)});
      fine = fine && tally.wrong == 0;
    }
    console_.print(concat('\n', report::aligned(rows, "lrr"), '\n'));
    for (const Memory& memory : memories_) {
      const std::int64_t growth = harness::growth_of(memory.readings);
      console_.print(concat(growth > kAllowedGrowth ? "FAILED: " : "", "Memory on the ", memory.name, " grew by ",
                            growth / (1 << 20), " MiB, to ", memory.readings.back() >> 20, " MiB.\n"));
      fine = fine && growth <= kAllowedGrowth;
    }
    return fine ? Exit::fine : Exit::check_failed;
  }

 private:
  struct Tally {
    std::int64_t problems = 0;
    std::int64_t wrong = 0;
  };
  struct Memory {
    const char* name;
    Device device;
    std::vector<std::int64_t> readings = {};
  };

  Console& console_;
  std::map<std::string, Tally> tallies_;
  std::vector<Memory> memories_;
};

}  // namespace

Exit run_soak(const SoakArguments& arguments, const workloads::Catalog& catalog, Console& console) {
  constexpr double kLongest = 7 * 24 * 3600;
  const std::chrono::duration<double> duration(seconds_in(arguments.duration, "--for", 0, kLongest));
  const std::chrono::duration<double> patience(seconds_in(arguments.patience, "--patience", 0.01, kLongest));
  std::vector<DrawnCases> sources = arguments.ops.empty() ? catalog.drawn_cases : std::vector<DrawnCases>{};
  for (const std::string& op : arguments.ops) {
    sources.push_back(workloads::choose("op", op, catalog.drawn_cases, &DrawnCases::op));
  }
  const Target target = choose_target(arguments.target);
  harness::Soak soak(target.device, target.backend, arguments.streams);
  console.print(concat("Soaking ", target.description, " for ", duration.count(), " s, with ", arguments.streams,
                       " problems at once.\n"));

  Findings findings(target.device, console);
  const auto start = std::chrono::steady_clock::now();
  std::uint64_t seed = arguments.seed;
  do {
    const Round round = draw_round(seed++, sources, arguments.streams, target.device);
    console.progress(concat("seed ", round.seed));
    try {
      findings.add(round, [&] {
        const std::jthread watchdog = watch_for_hang(round, patience, console);
        return soak.check(round.problems);
      }());
    } catch (const OutOfMemory&) {
      throw;
    } catch (const DeviceError& failure) {
      console.print(concat("FAILED: ", failure.what(), ", in ", round.text()));
      return Exit::check_failed;
    }
  } while (std::chrono::steady_clock::now() - start < duration);
  console.print(concat("Ran the seeds ", arguments.seed, " to ", seed - 1, " without a hang.\n"));
  return findings.conclude();
}

}  // namespace ridgeline::cli
