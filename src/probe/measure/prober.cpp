#include "probe/measure/prober.h"

#include <algorithm>
#include <cmath>

#include "probe/measure/sustain.h"
#include "ridgeline/error.h"
#include "runtime/support.h"
#include "runtime/text.h"

namespace ridgeline::probe {
namespace {

constexpr std::int64_t kUsualSize = 8192;
constexpr std::int64_t kSmallestSize = 2048;
constexpr std::int64_t kDramBytes = std::int64_t{1} << 30;
constexpr std::int64_t kLinkBytes = std::int64_t{256} << 20;
constexpr double kLongestCall = 0.5;
constexpr double kShortestWarmUp = 0.2;  // a card that was idle takes this long to reach its clock
constexpr double kSoakWindow = 10;

// The contenders so slow that trying them at full size would waste time.
using Excused = std::vector<std::string>;

bool is_quick_when_doubled(const Task& task, double rate) {
  return work_of({task.test, 2 * task.size}) / rate <= kLongestCall;
}

bool is_worth_doubling(const Measurement& first) {
  // In these two, even the fastest cards take too long over the larger size.
  if (first.test == Test::fp64 || first.test == Test::fp32) return false;
  return first.size == kUsualSize && first.rate && is_quick_when_doubled({first.test, first.size}, *first.rate);
}

class Prober {
 public:
  Prober(Record& record, Hardware& hardware, harness::Telemetry& telemetry, const Durations& durations,
         const Progress& progress)
      : record_(record), hardware_(hardware), telemetry_(telemetry), durations_(durations), progress_(progress) {}

  void run_test(Test test, int peer = 0) {
    const int least = info_of(test).least_capability;
    if (record_.card.compute_capability.value_or(least) < least) {
      record_.measurements.push_back(
          {test, 0, Status::absent, concat("it needs compute capability ", capability_text(least))});
      return;
    }
    Task task{test, is_link(test) ? kLinkBytes : kDramBytes, peer};
    recording_failure(task, record_.measurements, [&] {
      const Excused excused = is_matmul(test) ? scout(task) : Excused{};
      measure(task, excused);
      if (!is_worth_doubling(record_.measurements.back())) return;
      task.size *= 2;
      announce(task);
      sustain(*hardware_.prepare(task), task, excused);
    });
  }

  void soak() {
    Task task{record_.best(Test::bf16) != nullptr ? Test::bf16 : Test::fp16, 0};
    recording_failure(task, record_.soak, [&] {
      const Excused excused = scout(task);
      const std::unique_ptr<Exercise> exercise = prepare_what_fits(task);
      Sustainer sustainer(*exercise, task, warm_up_seconds(), excused);
      const int windows = std::max(4, static_cast<int>(std::ceil(durations_.soak_seconds / kSoakWindow)));
      for (int window = 1; window <= windows; ++window) {
        progress_(record_, concat("soak, ", window, " of ", windows));
        record_.soak.push_back(sustainer.run(durations_.soak_seconds / windows, telemetry_));
        if (record_.soak.back().status != Status::ok) break;
      }
    });
  }

 private:
  double warm_up_seconds() const { return std::max(durations_.seconds / 4, kShortestWarmUp); }

  // The step may change the task, so that the record shows the size at which it failed.
  void recording_failure(const Task& task, std::vector<Measurement>& list, const std::function<void()>& step) {
    const auto add = [&](Status status, const Error& cause) {
      list.push_back({task.test, task.size, status, cause.what()});
    };
    try {
      step();
    } catch (const Unsupported& refusal) {
      add(Status::skipped, refusal);
    } catch (const OutOfMemory& shortage) {
      add(Status::skipped, shortage);
    } catch (const DeviceError& fault) {
      add(Status::failed, fault);
      record_.stopped = "the card faulted";  // after which CUDA refuses all further work
    }
  }

  // Runs a matmul briefly at the smallest size, and grows the task as far as its calls stay short.
  Excused scout(Task& task) {
    constexpr double kHopeless = 4;
    progress_(record_, std::string(name_of(task.test)));
    task.size = kSmallestSize;
    const std::unique_ptr<Exercise> exercise = hardware_.prepare(task);
    const std::vector<double> times = rough_times(*exercise);
    const double fastest = std::ranges::min(times);
    Excused excused;
    for (std::size_t i = 0; i < times.size(); ++i) {
      if (times[i] > kHopeless * fastest) excused.push_back(exercise->contenders()[i].implementation);
    }
    const double rate = work_of(task) / fastest;
    while (task.size < kUsualSize && is_quick_when_doubled(task, rate)) task.size *= 2;
    return excused;
  }

  // Halves the task, twice at most, until it fits the memory that is free.
  std::unique_ptr<Exercise> prepare_what_fits(Task& task) {
    const std::int64_t smallest = is_matmul(task.test) ? kSmallestSize : task.size / 4;
    for (;; task.size /= 2) {
      try {
        return hardware_.prepare(task);
      } catch (const OutOfMemory&) {
        if (task.size <= smallest) throw;
      }
    }
  }

  void sustain(Exercise& exercise, const Task& task, const Excused& excused) {
    Sustainer sustainer(exercise, task, warm_up_seconds(), excused);
    record_.measurements.push_back(sustainer.run(durations_.seconds * 3 / 4, telemetry_));
    if (is_matmul(task.test)) record_.cublaslt_version = hardware_.cublaslt_version();
  }

  void announce(const Task& task) const {
    progress_(record_, concat(name_of(task.test), is_matmul(task.test) ? concat(" at ", task.size) : ""));
  }

  void measure(Task& task, const Excused& excused) {
    announce(task);
    const std::int64_t wanted = task.size;
    const std::unique_ptr<Exercise> exercise = prepare_what_fits(task);
    sustain(*exercise, task, excused);
    if (task.size < wanted) record_.measurements.back().caveat = "too little memory was free for the usual size";
  }

  Record& record_;
  Hardware& hardware_;
  harness::Telemetry& telemetry_;
  const Durations& durations_;
  const Progress& progress_;
};

}  // namespace

void probe_card(Record& record, Hardware& hardware, harness::Telemetry& telemetry, const Durations& durations,
                const Progress& progress) {
  record.load_before = telemetry.load_before();
  telemetry.describe(record.card);
  try {
    progress(record, "starting");
    hardware.open();
    Prober prober(record, hardware, telemetry, durations, progress);
    for (const TestInfo& info : kTests) {
      if (record.stopped.empty() && info.test != Test::card_to_card) prober.run_test(info.test);
    }
    if (record.stopped.empty() && durations.soak_seconds > 0) prober.soak();
    telemetry.describe(record.card);  // now, before an idle card slows its PCIe link
    // A card that has faulted can show as busy for ever.
    if (record.stopped.empty()) record.load_after = telemetry.load_after();
  } catch (const std::exception& failure) {
    record.stopped = failure.what();
  }
}

void probe_card_to_card(Record& record, int peer, Hardware& hardware, harness::Telemetry& telemetry,
                        const Durations& durations) {
  const Progress silence = [](const Record&, const std::string&) {};
  try {
    hardware.open();
    Prober(record, hardware, telemetry, durations, silence).run_test(Test::card_to_card, peer);
  } catch (const std::exception& failure) {
    record.measurements.push_back({Test::card_to_card, 0, Status::skipped, failure.what()});
  }
}

}  // namespace ridgeline::probe
