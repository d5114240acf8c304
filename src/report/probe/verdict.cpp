#include "report/probe/verdict.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "report/probe/rates.h"
#include "report/strings.h"

namespace ridgeline::probe {
namespace {

constexpr double kLeastOfHealthy = 85;  // percent; sound cards of one model differ by up to 10
constexpr double kLeastOfFullRate = 50;
constexpr double kMostOfFullRate = 103;  // clocks are sampled, so a little over 100 can be right
constexpr double kLeastOfDefaultPower = 0.95;
constexpr double kLeastAfterSoak = 0.9;
constexpr double kMostMemoryHeld = 0.1;

// Tests that share a remark are named together, in the order in which the remarks first came.
class Remarks {
 public:
  void add(const std::string& remark, Test test) {
    auto entry = std::ranges::find(entries_, remark, &Entry::remark);
    if (entry == entries_.end()) entry = entries_.insert(entry, {remark});
    if (std::ranges::count(entry->tests, name_of(test)) == 0) entry->tests.push_back(name_of(test));
  }

  void append_to(std::vector<std::string>& lines) const {
    for (const Entry& entry : entries_) {
      lines.push_back(fmt::format("{} ({})", entry.remark, fmt::join(entry.tests, ", ")));
    }
  }

 private:
  struct Entry {
    std::string remark;
    std::vector<std::string_view> tests = {};
  };

  std::vector<Entry> entries_;
};

struct Findings {
  std::vector<std::string> faults;
  std::vector<std::string> gaps;
  std::vector<std::string> notes;
};

void judge_results(const Record& record, Findings& findings) {
  if (!record.card.lost.empty()) findings.faults.push_back("failed: " + record.card.lost);
  for (const auto* list : {&record.measurements, &record.soak}) {
    for (const Measurement& one : *list) {
      if (one.status != Status::wrong && one.status != Status::failed) continue;
      findings.faults.push_back(fmt::format("{}: {}{}: {}", name_of(one.status), name_of(one.test),
                                            list == &record.soak ? " in the soak" : "", one.reason));
    }
  }
}

void judge_sharing(const Record& record, Findings& findings) {
  const report::OtherLoad& before = record.load_before;
  const bool crowded = record.card.memory_bytes && static_cast<double>(before.memory_bytes.value_or(0)) >
                                                       kMostMemoryHeld * static_cast<double>(*record.card.memory_bytes);
  const std::string load = fmt::format("before: {}; after: {}", text_of(before), text_of(record.load_after));
  if (before.is_busy() || record.load_after.is_busy() || crowded) {
    findings.faults.push_back(fmt::format("shared: another program is using the card ({})", load));
  } else if (before.processes > 0 || record.load_after.processes > 0) {
    findings.notes.push_back(fmt::format("another program has the card open ({})", load));
  }
}

void judge_card(const Card& card, Findings& findings) {
  if (card.power_limit_w && *card.power_limit_w < kLeastOfDefaultPower * card.default_power_limit_w.value_or(0)) {
    findings.faults.push_back(fmt::format("capped: the power limit is {:.0f} W, and the card's default {:.0f} W",
                                          *card.power_limit_w, *card.default_power_limit_w));
  }
  if (card.uncorrected_errors > 0) {
    findings.faults.push_back(fmt::format("memory: {} since the driver was loaded",
                                          report::counted(*card.uncorrected_errors, "uncorrected error")));
  }
  if (card.remapping_failed.value_or(false)) findings.faults.emplace_back("memory: a bad row could not be remapped");
  if (card.remapping_pending.value_or(false)) findings.faults.emplace_back("memory: a bad row waits for a reset");
  if (card.remapped_rows > 0) {
    findings.notes.push_back("the memory has " + report::counted(*card.remapped_rows, "remapped row"));
  }
  if (card.pcie_lanes && card.pcie_lanes < card.top_pcie_lanes) {
    findings.notes.push_back(fmt::format("the PCIe link has {} of {} lanes", *card.pcie_lanes, *card.top_pcie_lanes));
  }
}

void judge_throttling(const Record& record, Findings& findings) {
  Remarks faults;
  Remarks notes;
  for (const auto* list : {&record.measurements, &record.soak}) {
    for (const Measurement& one : *list) {
      for (const std::string& reason : one.throttle) {
        if (reason.starts_with("hardware_") || reason == "power_brake") faults.add("throttled: " + reason, one.test);
        if (reason == "software_thermal") notes.add("the card is at its temperature limit", one.test);
        if (reason == "clock_setting") notes.add("a setting holds the clock down", one.test);
      }
    }
  }
  faults.append_to(findings.faults);
  notes.append_to(findings.notes);
}

void judge_rates(const Record& record, Findings& findings) {
  std::vector<std::string> slow;
  Remarks notes;
  Remarks gaps;
  for (const TestInfo& info : kTests) {
    const Measurement* best = record.best(info.test);
    if (best == nullptr) continue;
    const std::optional<double> healthy = percent_of_healthy(record, *best);
    const std::optional<double> full = percent_of_full_rate(record.card, *best);
    if (full > kMostOfFullRate) notes.add("above the full rate, so the table of peaks or the clock is off", info.test);
    const bool below_healthy = healthy.value_or(100) < kLeastOfHealthy;
    // Every card's libraries come near the full rate in fp16, so that much can be judged without a reference.
    const bool below_full = !healthy && info.test == Test::fp16 && full.value_or(100) < kLeastOfFullRate;
    if (!below_healthy && !below_full) continue;

    if (!best->caveat.empty()) {
      gaps.add("not judged: " + best->caveat, info.test);
    } else if (is_link(info.test)) {
      notes.add("the link is slower than the reference host's", info.test);
    } else if (below_healthy) {
      slow.push_back(fmt::format("{} {:.0f}%", info.name, *healthy));
    } else {
      findings.faults.push_back(fmt::format("slow: {} ran at {:.0f}% of the full rate at its clock", info.name, *full));
    }
  }
  if (!slow.empty()) findings.faults.push_back(fmt::format("slow: {} of a healthy card", fmt::join(slow, ", ")));
  gaps.append_to(findings.gaps);
  notes.append_to(findings.notes);
}

void judge_soak(const Record& record, Findings& findings) {
  std::vector<double> rates;
  for (const Measurement& window : record.soak) {
    if (window.rate) rates.push_back(*window.rate);
    if (window.status == Status::skipped) findings.gaps.push_back("skipped: " + window.reason + " (the soak)");
  }
  if (rates.size() < 2) return;
  // Each end's best, so that one poor window is no decay.
  const std::size_t quarter = (rates.size() + 3) / 4;
  const double first = std::ranges::max(std::span(rates).first(quarter));
  const double last = std::ranges::max(std::span(rates).last(quarter));
  if (last < kLeastAfterSoak * first) {
    findings.faults.push_back(fmt::format("decay: the soak ended at {:.0f}% of its first rate", 100 * last / first));
  }
}

void judge_coverage(const Record& record, Findings& findings) {
  Remarks gaps;
  for (const TestInfo& info : kTests) {
    if (record.best(info.test) != nullptr) {
      // Row-major int8 says more of the library than of the card, and gpubench keeps no rate for it.
      const bool needs_reference = !is_link(info.test) && info.test != Test::int8_b_row_major;
      if (needs_reference && record.reference && !record.reference->rates.contains(info.test)) {
        gaps.add("no reference", info.test);
      }
      continue;
    }
    const auto one = std::ranges::find(record.measurements, info.test, &Measurement::test);
    if (one == record.measurements.end()) {
      if (info.test != Test::card_to_card && record.stopped.empty()) gaps.add("not run", info.test);
    } else if (one->status == Status::skipped) {
      gaps.add("skipped: " + one->reason, info.test);
    }
  }
  gaps.append_to(findings.gaps);
}

std::optional<double> least_of_healthy(const Record& record) {
  std::optional<double> least;
  for (const TestInfo& info : kTests) {
    const Measurement* best = record.best(info.test);
    if (best == nullptr || is_link(info.test)) continue;
    const std::optional<double> percent = percent_of_healthy(record, *best);
    if (percent && (!least || percent < least)) least = percent;
  }
  return least;
}

}  // namespace

Verdict judge(const Record& record) {
  Findings findings;
  if (!record.stopped.empty()) findings.gaps.push_back("stopped: " + record.stopped);
  // Causes come before the slowness that they explain.
  judge_results(record, findings);
  judge_sharing(record, findings);
  judge_card(record.card, findings);
  judge_throttling(record, findings);
  judge_coverage(record, findings);
  judge_rates(record, findings);
  judge_soak(record, findings);
  const std::optional<double> least = least_of_healthy(record);
  if (!least && std::ranges::count(record.measurements, Status::ok, &Measurement::status) > 0) {
    findings.gaps.emplace_back("no reference: its speed was not judged; --baseline takes a healthy card's probe file");
  } else if (!least && findings.gaps.empty()) {
    findings.gaps.emplace_back("no test gave a rate");
  }

  Verdict verdict{findings.faults.empty() ? Outcome::not_measured : Outcome::bad, findings.faults, findings.notes};
  verdict.reasons.insert(verdict.reasons.end(), findings.gaps.begin(), findings.gaps.end());
  if (verdict.reasons.empty()) {
    verdict.outcome = Outcome::pass;
    verdict.reasons = {
        fmt::format("every result is right, and the lowest rate is {:.0f}% of a healthy card's", *least)};
  }
  return verdict;
}

}  // namespace ridgeline::probe
