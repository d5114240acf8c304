
#include <algorithm>
#include <optional>

#include "harness/workloads/result.h"
#include "probe/record/findings.h"
#include "probe/record/rates.h"
#include "report/strings.h"

namespace ridgeline::probe {
namespace {

// These are percentages.
constexpr double kLeastOfHealthy = 85;   // sound cards of one model differ by up to 10
constexpr double kLeastOfFullRate = 50;  // libraries pass 90 in fp16 and bf16
constexpr double kMostOfFullRate = 103;  // clocks are sampled, so a little over 100 can be right
constexpr double kLeastOfBus = 65;       // healthy cards copy at 81 to 92

void lower(std::optional<double>& least, double value) { least = std::min(value, least.value_or(value)); }

// The card's own word comes first; without NVML there is none.
std::optional<double> rated_mhz(const Card& card) {
  if (card.top_sm_mhz > 0.0) return card.top_sm_mhz;
  const DataSheet* sheet = data_sheet_of(card.name);
  return sheet != nullptr ? std::optional<double>(sheet->boost_mhz) : std::nullopt;
}

std::optional<double> bus_rate(const Card& card) {
  // Jetsons and GB10 share the host's memory, which need not move two words a clock.
  const int capability = card.compute_capability.value_or(0);
  if (capability == 87 || capability == 110 || capability == 121) return std::nullopt;
  if (const std::optional<double> rate = full_rate(card, Test::dram, {})) return rate;
  const DataSheet* sheet = data_sheet_of(card.name);
  return sheet != nullptr ? std::optional<double>(sheet->gb_per_s) : std::nullopt;
}

// In fp16 or bf16. A model that is not listed is held to the slowest tensor cores since Ampere, a GeForce's.
std::optional<double> least_full_rate(const Card& card, Test test, double sm_mhz) {
  constexpr double kFewestOperations = 512;
  if (peak_rates_of(card.name) != nullptr) return full_rate(card, test, sm_mhz);
  if (!(card.compute_capability >= 80 && card.sm_count > 0)) return std::nullopt;
  return sm_mhz * kFewestOperations * *card.sm_count / 1e6;
}

class SpeedJudge {
 public:
  SpeedJudge(const Record& record, Findings& findings) : record_(record), card_(record.card), findings_(findings) {}

  void take(const Measurement& best) {
    if (percent_of_full_rate(card_, best) > kMostOfFullRate) {
      notes_.add("above the full rate, so the table of peaks or the clock is off", best.test);
    }
    if (settled_by_reference(best)) return;
    if (best.test == Test::dram) judge_dram(best);
    if (best.test == Test::fp16 || best.test == Test::bf16) {
      judge_clock(best);
      judge_tensor_rate(best);
    }
  }

  std::string finish() {
    if (!slow_.empty()) findings_.faults.push_back(fmt::format("slow: {} of a healthy card", fmt::join(slow_, ", ")));
    add_missing_references();
    gaps_.append_to(findings_.gaps);
    notes_.append_to(findings_.notes);
    return report::joined(
        {of_healthy_ ? fmt::format("the lowest rate is {:.0f}% of a healthy card's", *of_healthy_) : "",
         of_rated_clock_ ? fmt::format("it holds {:.0f}% of its rated clock under load", *of_rated_clock_) : "",
         of_bus_ ? fmt::format("its memory runs at {:.0f}% of its bus's peak", *of_bus_) : ""},
        ", and ");
  }

 private:
  // Whether a low rate is to be laid at the card's door. If it may be the kernel's fault, that is a gap.
  bool blames_card(const Measurement& one, bool our_kernel_is_known) {
    // Where cuBLASLt was there, Ridgeline's kernel ran only because it was the faster.
    const bool ran_alone = one.implementation == workloads::kOwnVariant && record_.cublaslt_version.empty();
    if (!one.caveat.empty()) {
      gaps_.add("not judged: " + one.caveat, one.test);
    } else if (ran_alone && !our_kernel_is_known) {
      gaps_.add("not judged: a low rate came from a kernel that was never timed on this model; install cuBLASLt",
                one.test);
    } else {
      return true;
    }
    return false;
  }

  bool settled_by_reference(const Measurement& best) {
    const std::optional<double> percent = percent_of_healthy(record_, best);
    if (is_link(best.test)) {
      const bool is_slower = percent.value_or(100) < kLeastOfHealthy;
      if (is_slower && blames_card(best, true)) notes_.add("the link is slower than the reference host's", best.test);
      return true;
    }
    if (!percent) {
      // Row-major int8 says more of the library than of the card, and gpubench keeps no rate for it.
      if (best.test != Test::int8_b_row_major) without_reference_.push_back(best.test);
      return false;
    }
    lower(of_healthy_, *percent);
    if (*percent >= kLeastOfHealthy) return true;
    const bool is_in_baseline = std::ranges::count(record_.reference->by_ridgeline, best.test) > 0;
    if (!blames_card(best, is_in_baseline || has_timed_our_kernels(card_.name))) return false;
    slow_.push_back(fmt::format("{} {:.0f}%", name_of(best.test), *percent));
    return true;
  }

  void judge_dram(const Measurement& best) {
    const std::optional<double> peak = bus_rate(card_);
    if (!peak) return;
    of_bus_ = 100 * *best.rate / *peak;
    if (*of_bus_ < kLeastOfBus && blames_card(best, true)) {
      findings_.faults.push_back(fmt::format("slow: dram ran at {:.0f}% of its bus's {:.0f} GB/s", *of_bus_, *peak));
    }
  }

  // No kernel is to blame for this: a poor one draws less power, and so leaves the clock higher.
  void judge_clock(const Measurement& best) {
    const std::optional<double> rated = rated_mhz(card_);
    if (!rated || !best.sm_mhz) return;
    const double percent = 100 * *best.sm_mhz / *rated;
    lower(of_rated_clock_, percent);
    if (percent >= least_of_rated_clock(card_, best.power_w)) return;
    findings_.faults.push_back(fmt::format("slow: {} ran at {:.0f} MHz, {:.0f}% of its rated {:.0f}",
                                           name_of(best.test), *best.sm_mhz, percent, *rated));
  }

  // This finds a card that is slowed in a way that its clock does not show.
  void judge_tensor_rate(const Measurement& best) {
    const double least_mhz = rated_mhz(card_).value_or(0) * least_of_rated_clock(card_, best.power_w) / 100;
    const std::optional<double> full = least_full_rate(card_, best.test, best.sm_mhz.value_or(least_mhz));
    if (!(full > 0.0)) return;
    const double percent = 100 * *best.rate / *full;
    if (percent >= kLeastOfFullRate || !blames_card(best, suits_our_kernels(card_.name))) return;
    findings_.faults.push_back(fmt::format("slow: {} ran at {:.0f}% of the full rate at {}", name_of(best.test),
                                           percent, best.sm_mhz ? "its clock" : "the lowest sound clock"));
  }

  void add_missing_references() {
    if (without_reference_.empty() || (of_rated_clock_ && of_bus_)) return;
    if (of_healthy_) {
      for (const Test test : without_reference_) gaps_.add("no reference", test);
      return;
    }
    findings_.gaps.push_back(
        fmt::format("no reference: {} is unknown, so its speed was not judged in full; --baseline takes a healthy "
                    "card's probe file",
                    of_rated_clock_ ? "its memory's share of its bus" : "the share of its rated clock that it holds"));
  }

  const Record& record_;
  const Card& card_;
  Findings& findings_;
  Remarks gaps_;
  Remarks notes_;
  std::vector<std::string> slow_;
  std::vector<Test> without_reference_;
  // The lowest percentage of each kind.
  std::optional<double> of_healthy_;
  std::optional<double> of_rated_clock_;
  std::optional<double> of_bus_;
};

}  // namespace

double least_of_rated_clock(const Card& card, std::optional<double> power_w) {
  constexpr double kSlotWatts = 75;
  const bool has_power_to_spare = power_w && *power_w < 0.8 * card.power_limit_w.value_or(0);
  if (has_power_to_spare) return 50;
  if (card.default_power_limit_w.value_or(2 * kSlotWatts) <= kSlotWatts) return 25;
  return report::contains(card.name, "RTX") ? 33 : 40;
}

std::string judge_speed(const Record& record, Findings& findings) {
  SpeedJudge judge(record, findings);
  for (const TestInfo& info : kTests) {
    if (const Measurement* best = record.best(info.test)) judge.take(*best);
  }
  return judge.finish();
}

}  // namespace ridgeline::probe
