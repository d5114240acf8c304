#include <fmt/format.h>

#include <algorithm>

#include "probe/record/fleet.h"
#include "probe/record/rates.h"
#include "probe/record/text.h"
#include "report/documents/sections.h"
#include "report/strings.h"

namespace ridgeline::report {
namespace {

using probe::FleetCard;
using probe::Measurement;
using probe::TestInfo;

constexpr std::size_t kMostCardsInDetail = 16;
constexpr double kLowPercent = 90;

std::string rounded(std::optional<double> value, std::string_view unit = "") {
  return value ? fixed(*value, 0) + std::string(unit) : "";
}

std::string model_of(const probe::Record& record) {
  std::string name = record.card.name;
  for (const std::string_view filler : {"NVIDIA ", "GeForce ", " Generation"}) replace_all(name, filler, "");
  return name.empty() ? "unknown model" : name;
}

struct Listing {
  std::vector<const FleetCard*> cards;  // by model, worst first
  std::vector<TestInfo> tests;          // that any card has a rate for
  bool are_probes;

  std::string place_of(const probe::Record& record) const {
    return are_probes ? record.host + " #" + std::to_string(record.card.index) : record.host;
  }
};

Conditions conditions_in(std::span<const probe::Record> cards, const probe::Fleet& fleet) {
  Conditions conditions{
      .card = fleet.models.size() == 1 ? fleet.models[0].model : counted(fleet.models.size(), "model"),
      .timing = "sustained",
      .cache = "not flushed"};
  const auto [first, last] = std::ranges::minmax_element(cards, {}, &probe::Record::utc);
  conditions.date = joined({first->utc, first->utc == last->utc ? "" : last->utc}, " to ");
  if (cards.size() == 1) {
    conditions.other_load = text_of(cards[0].load_before, cards[0].load_after);
    return conditions;
  }

  conditions.card = counted(cards.size(), "card") + " of " + conditions.card;
  const std::size_t known =
      std::ranges::count_if(cards, [](const probe::Record& one) { return one.load_before.busy_percent.has_value(); });
  const auto busy = std::ranges::count_if(
      cards, [](const probe::Record& one) { return one.load_before.is_busy() || one.load_after.is_busy(); });
  if (known > 0) conditions.other_load = fmt::format("{} busy, of {} that record it", busy, counted(known, "card"));
  return conditions;
}

std::string grounds_of(const probe::Verdict& verdict) {
  return joined({joined(verdict.reasons, "; "), joined(verdict.notes, "; ")}, "; ");
}

Table verdict_table(const Listing& listing) {
  Table table{"", {"card", "host", "verdict", "lowest", "price a TFLOP/s-hour", "why"}, "lllrrl"};
  for (const FleetCard* card : listing.cards) {
    const std::optional<double> price = probe::price_per_tflops(*card->record);
    const bool needs_reason = listing.are_probes && card->verdict.outcome != probe::Outcome::pass;
    table.rows.push_back({model_of(*card->record), listing.place_of(*card->record),
                          listing.are_probes ? std::string(name_of(card->verdict.outcome)) : "",
                          rounded(card->lowest_percent, "%"), price ? figure(*price) : "",
                          joined({needs_reason ? grounds_of(card->verdict) : "", card->outlier}, "; ")});
  }
  return table;
}

std::string count_of_verdicts(const Listing& listing) {
  using enum probe::Outcome;
  const auto count = [&](probe::Outcome outcome) {
    return std::ranges::count(listing.cards, outcome, [](const FleetCard* card) { return card->verdict.outcome; });
  };
  return fmt::format("Verdicts: {} bad, {} not measured, {} pass.", count(bad), count(not_measured), count(pass));
}

Table rate_table(const Listing& listing) {
  Table table{"Best rates, in TFLOP/s, TOP/s for int8 and GB/s for copies", {"card", "host"}, "ll"};
  table.folded = true;
  for (const TestInfo& info : listing.tests) table.header.emplace_back(info.name);
  table.alignment.resize(table.header.size(), 'r');
  for (const FleetCard* card : listing.cards) {
    Cells& cells = table.rows.emplace_back(Cells{model_of(*card->record), listing.place_of(*card->record)});
    for (const TestInfo& info : listing.tests) {
      const Measurement* best = card->record->best(info.test);
      cells.push_back(best != nullptr ? figure(*best->rate) : "-");
    }
  }
  return table;
}

Table measurement_table(const Listing& listing, const probe::Record& record) {
  const std::vector<Cells> cells = probe::measurement_cells(record);
  return {joined({model_of(record), listing.place_of(record)}, " on "),
          cells.front(),
          std::string(probe::kMeasurementAlignment),
          {cells.begin() + 1, cells.end()},
          listing.cards.size() > 1};
}

void add_facts(Section& section, const probe::Record& record) {
  for (const Cells& fact : probe::fact_cells(record)) {
    const bool is_stated = fact[0] == "Card" || fact[0] == "Where" || fact[0] == "Other load";
    if (!is_stated && fact[1] != "unknown") section.facts.emplace_back(fact[0], fact[1]);
  }
  if (const std::optional<double> price = probe::price_per_tflops(record)) {
    section.facts.emplace_back("Price a TFLOP/s-hour", figure(*price));
  }
}

std::optional<Bar> cell_of(const probe::Record& record, const TestInfo& info, const std::string& name) {
  const Measurement* best = record.best(info.test);
  if (best == nullptr) return std::nullopt;
  const std::optional<double> percent = probe::percent_of_healthy(record, *best);
  const std::string rate = fmt::format("{}, {}: {} {}", name, info.name, exact(*best->rate), info.unit);
  return Bar{figure(*best->rate), *best->rate,
             joined({rate, rounded(best->sm_mhz, " MHz"), rounded(best->power_w, " W"),
                     rounded(percent, "% of a healthy card")},
                    ", "),
             percent && *percent < kLowPercent};
}

void add_matrix(Section& section, Listing listing, bool is_one_model) {
  std::erase_if(listing.tests, [](const TestInfo& info) {
    return probe::is_link(info.test) || info.test == probe::Test::int8_b_row_major;
  });
  if (listing.tests.empty()) return;
  std::string subtitle = "Each card's best sustained rate";
  if (listing.cards.size() > kMostBars) {
    std::ranges::stable_sort(listing.cards, {}, [](const FleetCard* card) {
      return std::pair(card->verdict.outcome, card->lowest_percent);
    });
    subtitle += "; the worst " + std::to_string(kMostBars) + " of " + counted(listing.cards.size(), "card");
    listing.cards.resize(kMostBars);
  }
  Matrix matrix{"under " + fixed(kLowPercent, 0) + "% of a healthy card"};
  for (const TestInfo& info : listing.tests) matrix.columns.push_back({std::string(info.name), std::string(info.unit)});
  for (const FleetCard* card : listing.cards) {
    const std::string name = joined({listing.are_probes || is_one_model ? listing.place_of(*card->record) : "",
                                     is_one_model ? "" : model_of(*card->record)},
                                    " ");
    Matrix::Row& row = matrix.rows.emplace_back(Matrix::Row{name});
    for (const TestInfo& info : listing.tests) row.cells.push_back(cell_of(*card->record, info, name));
  }
  section.blocks.emplace_back(matrix_chart({"fleet", "Cards against precisions", subtitle}, matrix));
}

}  // namespace

Section fleet_section(std::span<const probe::Record> cards, bool are_probes, Detail detail) {
  const probe::Fleet fleet = probe::group_by_model(cards);
  Listing listing{{}, {}, are_probes};
  for (const probe::ModelGroup& model : fleet.models) {
    for (const FleetCard& card : model.cards) listing.cards.push_back(&card);
  }
  std::ranges::copy_if(probe::kTests, std::back_inserter(listing.tests), [&](const TestInfo& info) {
    return std::ranges::any_of(cards, [&](const probe::Record& one) { return one.best(info.test) != nullptr; });
  });

  Section section = section_under(are_probes ? "Probed cards" : "gpubench cards", conditions_in(cards, fleet));
  if (cards.size() == 1) add_facts(section, cards[0]);
  if (cards.size() == 1 && are_probes) {
    const probe::Verdict& verdict = listing.cards[0]->verdict;
    section.blocks.emplace_back("Verdict: " + std::string(name_of(verdict.outcome)) + "; " + grounds_of(verdict) + '.');
    section.add(measurement_table(listing, cards[0]));
    return section;
  }
  section.blocks.emplace_back(
      (are_probes ? count_of_verdicts(listing) : "gpubench checks no results, so its cards get no verdict.") +
      " \"Lowest\" is a card's weakest rate over a healthy card's, or else over its model's median.");
  section.add(verdict_table(listing));
  Table repeats{"UUIDs that appear more than once", {"UUID", "hosts"}, "ll"};
  for (const auto& [uuid, hosts] : fleet.repeated_uuids) repeats.rows.push_back({uuid, joined(hosts, ", ")});
  section.add(std::move(repeats));
  if (cards.size() > 1) {
    if (detail.charts) add_matrix(section, listing, fleet.models.size() == 1);
    section.add(rate_table(listing));
  }
  if (cards.size() <= (detail.brief ? 1 : kMostCardsInDetail)) {
    for (const FleetCard* card : listing.cards) section.add(measurement_table(listing, *card->record));
  }
  return section;
}

}  // namespace ridgeline::report
