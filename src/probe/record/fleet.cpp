#include "probe/record/fleet.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>

#include "probe/record/rates.h"
#include "report/statistics.h"
#include "runtime/collections.h"

namespace ridgeline::probe {
namespace {

constexpr std::size_t kFewestForMedian = 3;
constexpr double kOutlierBelow = 0.9;
constexpr double kHotterBy = 10;  // degrees

// The medians of the cards' best measurements of a test.
Measurement usual_in(const ModelGroup& group, Test test) {
  std::vector<const Measurement*> bests =
      transformed(group.cards, [&](const FleetCard& card) { return card.record->best(test); });
  std::erase_if(bests, [](const Measurement* best) { return best == nullptr || !best->caveat.empty(); });
  Measurement usual;
  for (const auto field :
       {&Measurement::rate, &Measurement::sm_mhz, &Measurement::power_w, &Measurement::temperature_c})
    usual.*field = report::median_of(transformed(bests, field), kFewestForMedian);
  return usual;
}

std::string cause_of(const Record& record, const Measurement& one, const Measurement& usual) {
  const auto is_low = [](std::optional<double> value, std::optional<double> median) {
    return value && *value < kOutlierBelow * median.value_or(0);
  };
  if (record.load_before.is_busy() || record.load_after.is_busy()) return "another program is using it";
  if (is_link(one.test)) return "its link or its host is slower";
  if (!one.sm_mhz || !usual.sm_mhz) return "its clock is unknown";
  if (!is_low(one.sm_mhz, usual.sm_mhz)) return "its clock is usual, so it may be shared or its memory slow";
  std::string cause = fmt::format("it ran at {:.0f} MHz against {:.0f}", *one.sm_mhz, *usual.sm_mhz);
  if (is_low(record.card.power_limit_w, usual.power_w)) {
    cause +=
        fmt::format(", limited to {:.0f} W where the others draw {:.0f}", *record.card.power_limit_w, *usual.power_w);
  }
  if (usual.temperature_c && one.temperature_c > *usual.temperature_c + kHotterBy) {
    cause += fmt::format(", at {:.0f} C against {:.0f}", *one.temperature_c, *usual.temperature_c);
  }
  return cause;
}

void compare(FleetCard& card, const std::map<Test, Measurement>& usual) {
  const Record& record = *card.record;
  double least_share = kOutlierBelow;
  for (const auto& [test, typical] : usual) {
    const Measurement* best = record.best(test);
    if (best == nullptr || !best->caveat.empty()) continue;
    std::optional<double> percent = percent_of_healthy(record, *best);
    if (typical.rate) {
      const double share = *best->rate / *typical.rate;
      if (!record.reference) percent = 100 * share;
      // Hosts differ, so a link counts only when it is far behind and nothing else is.
      if (is_link(test) ? card.outlier.empty() && share < 0.6 : share < least_share) {
        least_share = share;
        card.outlier = fmt::format("{} is {:.0f}% of its model's median; {}", name_of(test), 100 * share,
                                   cause_of(record, *best, typical));
      }
    }
    if (percent && !is_link(test)) card.lowest_percent = std::min(*percent, card.lowest_percent.value_or(*percent));
  }
}

auto rank_of(const FleetCard& card) {
  return std::tuple(card.verdict.outcome, card.lowest_percent, std::string_view(card.record->host),
                    card.record->card.index);
}

void rank(ModelGroup& group) {
  std::map<Test, Measurement> usual;
  for (const TestInfo& info : kTests) {
    const Measurement& typical = usual[info.test] = usual_in(group, info.test);
    if (typical.rate) group.medians[info.test] = *typical.rate;
  }
  for (FleetCard& card : group.cards) compare(card, usual);
  std::ranges::stable_sort(group.cards, {}, rank_of);
}

}  // namespace

Fleet group_by_model(std::span<const Record> records) {
  Fleet fleet;
  std::map<std::string, ModelGroup> groups;
  for (const Record& record : records) {
    const std::string model = record.card.name.empty() ? "unknown model" : record.card.name;
    groups.try_emplace(model, ModelGroup{model}).first->second.cards.push_back({&record, judge(record)});
    if (!record.card.uuid.empty()) fleet.repeated_uuids[record.card.uuid].push_back(record.host);
  }
  std::erase_if(fleet.repeated_uuids, [](const auto& entry) { return entry.second.size() < 2; });
  for (auto& [model, group] : groups) {
    rank(group);
    fleet.models.push_back(std::move(group));
  }
  std::ranges::stable_sort(fleet.models, {}, [](const ModelGroup& group) { return rank_of(group.cards.front()); });
  return fleet;
}

std::optional<double> price_per_tflops(const Record& record) {
  const Measurement* best = record.best(Test::bf16);
  if (best == nullptr) best = record.best(Test::fp16);
  if (best == nullptr || !record.price_per_hour) return std::nullopt;
  return *record.price_per_hour / *best->rate;
}

}  // namespace ridgeline::probe
