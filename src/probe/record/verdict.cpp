#include "probe/record/verdict.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "probe/record/findings.h"
#include "report/strings.h"

namespace ridgeline::probe {
namespace {

constexpr double kLeastOfDefaultPower = 0.95;
constexpr double kLeastAfterSoak = 0.9;
constexpr double kMostMemoryHeld = 0.1;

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

// Empty if the card has about its default power.
std::string power_cap_of(const Card& card) {
  if (!card.power_limit_w || *card.power_limit_w >= kLeastOfDefaultPower * card.default_power_limit_w.value_or(0))
    return "";
  return fmt::format("the power limit is {:.0f} W, and the card's default {:.0f} W", *card.power_limit_w,
                     *card.default_power_limit_w);
}

bool is_emergency(const std::string& reason) { return reason.starts_with("hardware_") || reason == "power_brake"; }

void judge_card(const Card& card, Findings& findings) {
  if (const std::string cap = power_cap_of(card); !cap.empty()) findings.faults.push_back("capped: " + cap);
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
        if (is_emergency(reason)) faults.add("throttled: " + reason, one.test);
        if (reason == "software_thermal") notes.add("the card is at its temperature limit", one.test);
        if (reason == "clock_setting") notes.add("a setting holds the clock down", one.test);
      }
    }
  }
  faults.append_to(findings.faults);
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
    if (record.best(info.test) != nullptr) continue;
    const auto one = std::ranges::find(record.measurements, info.test, &Measurement::test);
    if (one == record.measurements.end()) {
      if (info.test != Test::card_to_card && record.stopped.empty()) gaps.add("not run", info.test);
    } else if (one->status == Status::skipped) {
      gaps.add("skipped: " + one->reason, info.test);
    }
  }
  gaps.append_to(findings.gaps);
}

}  // namespace

std::string why_throttled(const Card& card, const workloads::CardState& state) {
  if (std::string cap = power_cap_of(card); !cap.empty()) return cap;
  const double percent = state.sm_mhz && card.top_sm_mhz > 0.0 ? 100 * *state.sm_mhz / *card.top_sm_mhz : 100;
  for (const std::string& reason : state.throttle) {
    if (is_emergency(reason) || reason == "software_thermal") return "the driver reports " + reason;
  }
  // A card lowers its clock by choice when it has little to do.
  if (std::ranges::count(state.throttle, "idle") > 0 || percent >= least_of_rated_clock(card, state.power_w)) return "";
  return fmt::format("it ran at {:.0f} MHz, {:.0f}% of its rated {:.0f}", *state.sm_mhz, percent, *card.top_sm_mhz);
}

Verdict judge(const Record& record) {
  if (record.stated_verdict) return *record.stated_verdict;
  Findings findings;
  if (!record.stopped.empty()) findings.gaps.push_back("stopped: " + record.stopped);
  // Causes come before the slowness that they explain.
  judge_results(record, findings);
  judge_sharing(record, findings);
  judge_card(record.card, findings);
  judge_throttling(record, findings);
  judge_coverage(record, findings);
  const std::string grounds = judge_speed(record, findings);
  judge_soak(record, findings);
  if (grounds.empty() && findings.gaps.empty() && findings.faults.empty()) {
    findings.gaps.emplace_back("no test gave a rate");
  }

  Verdict verdict{findings.faults.empty() ? Outcome::not_measured : Outcome::bad, findings.faults, findings.notes};
  verdict.reasons.insert(verdict.reasons.end(), findings.gaps.begin(), findings.gaps.end());
  if (verdict.reasons.empty()) {
    verdict.outcome = Outcome::pass;
    verdict.reasons = {"every result is right, and " + grounds};
  }
  return verdict;
}

}  // namespace ridgeline::probe
