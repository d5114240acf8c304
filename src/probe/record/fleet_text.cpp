#include <fmt/format.h>

#include <algorithm>

#include "probe/record/fleet.h"
#include "probe/record/text.h"
#include "report/strings.h"
#include "report/table.h"

namespace ridgeline::probe {
namespace {

using report::Cells;
using report::figure;
using report::printable;

constexpr std::array kShown{Test::fp32, Test::tf32, Test::fp16, Test::bf16,
                            Test::fp8,  Test::int8, Test::dram, Test::host_to_device};
constexpr std::size_t kLongestHost = 60;

std::string host_of(const Record& record) { return report::shortened(printable(record.host), kLongestHost); }

Cells cells_of(const FleetCard& card, bool priced) {
  const Record& record = *card.record;
  Cells cells{host_of(record), fmt::to_string(record.card.index), std::string(name_of(card.verdict.outcome)),
              card.lowest_percent ? fmt::format("{:.0f}%", *card.lowest_percent) : "-"};
  for (const Test test : kShown) {
    const Measurement* best = record.best(test);
    cells.push_back(best == nullptr ? "-" : figure(*best->rate));
  }
  const std::optional<double> price = price_per_tflops(record);
  if (priced) cells.push_back(price ? figure(*price) : "-");
  return cells;
}

std::string remarks_on(const FleetCard& card) {
  std::vector<std::string> remarks;
  if (card.verdict.outcome != Outcome::pass) remarks = card.verdict.reasons;
  if (!card.outlier.empty()) remarks.push_back("outlier: " + card.outlier);
  std::string text;
  for (const std::string& remark : remarks) {
    text += fmt::format("  {}, card {}: {}\n", host_of(*card.record), card.record->card.index, printable(remark));
  }
  return text;
}

std::string group_text(const ModelGroup& group, bool priced) {
  std::vector<Cells> rows{{"host", "card", "verdict", "lowest"}};
  for (const Test test : kShown) rows.front().emplace_back(name_of(test));
  if (priced) rows.front().emplace_back("price per TFLOP/s");
  std::string remarks;
  for (const FleetCard& card : group.cards) {
    rows.push_back(cells_of(card, priced));
    remarks += remarks_on(card);
  }
  if (!group.medians.empty()) {
    Cells& cells = rows.emplace_back(Cells{"(median)", "", "", ""});
    for (const Test test : kShown) cells.push_back(group.medians.contains(test) ? figure(group.medians.at(test)) : "-");
  }
  return fmt::format("{}, {}\n{}{}\n", printable(group.model), report::counted(group.cards.size(), "card"),
                     report::aligned(rows, "lrl" + std::string(kShown.size() + 2, 'r')), remarks);
}

}  // namespace

std::string fleet_text(std::span<const Record> records) {
  const Fleet fleet = group_by_model(records);
  const bool priced = std::ranges::any_of(records, [](const Record& one) { return one.price_per_hour.has_value(); });
  std::string text;
  std::map<Outcome, int> counts;
  for (const ModelGroup& group : fleet.models) {
    text += group_text(group, priced);
    for (const FleetCard& card : group.cards) ++counts[card.verdict.outcome];
  }
  text += "Rates are in T(FL)OP/s, and copies in GB/s. Lowest is against a healthy card, or else the model's median.\n";
  for (const auto& [uuid, hosts] : fleet.repeated_uuids) {
    text += printable(fmt::format("Repeated UUID: {} is on {}", uuid, fmt::join(hosts, ", "))) + '\n';
  }
  return text + fmt::format("Cards: {} pass, {} bad, {} not measured.\n", counts[Outcome::pass], counts[Outcome::bad],
                            counts[Outcome::not_measured]);
}

}  // namespace ridgeline::probe
