#include "report/comparison.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "report/cards.h"
#include "report/documents/sections.h"
#include "report/strings.h"
#include "ridgeline/error.h"
#include "runtime/text.h"

namespace ridgeline::report {
namespace {

using workloads::Result;

// A time or a card's rate, under a name that is the same in both sets.
struct Entry {
  std::string name;
  std::string variant;
  bool is_peer = false;  // of Ridgeline's, whose changes are listed but are no regression
  bool is_wrong = false;
  std::string reason = {};
  double cost = 0;  // lower is better; zero without a figure
  double spread = 0;
  std::string shown = {};
};

struct Side {
  std::vector<Entry> entries;
  std::set<std::string> cards;
  std::set<std::string> conditions;
  std::string warning;
};

// Any other variant may be the user's own kernel, whose regression is what they came to find.
bool is_library(const std::string& variant, const Meta& meta) {
  constexpr std::array<std::string_view, 9> kLibraries{
      workloads::kCopyVariant, "cublas",           "cublaslt",    "cudnn", "flash2", "torch",
      "torch_compiled",        "torch_decomposed", "transformers"};
  return meta.peers.contains(variant) || std::ranges::count(kLibraries, lower_case(variant)) > 0;
}

void add_run(Side& side, const Run& run) {
  const Conditions conditions = conditions_of(Analysis(run));
  side.cards.insert(conditions.card);
  side.conditions.insert(joined({conditions.card, conditions.timing, conditions.cache, conditions.date,
                                 conditions.other_load.empty() ? "" : "other load " + conditions.other_load,
                                 run.record.meta.commit, run.record.meta.complete ? "" : "interrupted"},
                                "; "));
  if (side.warning.empty()) side.warning = warning_of(run.record.meta);
  const bool has_ours = std::ranges::any_of(run.record.rows, &Result::is_ours);
  for (const Result& row : run.record.rows) {
    const std::string what = joined({title_of(row.which), workloads::text_of(row.which.shape)}, " ");
    side.entries.push_back({joined({what, row.timing_mode, row.cache}, ", "), row.variant,
                            has_ours && is_library(row.variant, run.record.meta),
                            row.status == workloads::Status::wrong, row.reason, row.timing.median_us, row.timing.spread,
                            figure(row.timing.median_us) + " us"});
  }
}

void add_cards(Side& side, std::span<const probe::Record> records, bool by_place) {
  for (const probe::Record& record : records) {
    const std::string name =
        joined({model_id(record.card.name), by_place ? concat(record.host, " #", record.card.index) : ""}, " on ");
    side.cards.insert(record.card.name);
    side.conditions.insert(joined({record.card.name, record.utc}, "; "));
    for (const probe::TestInfo& info : probe::kTests) {
      Entry entry{name, std::string(info.name)};
      for (const probe::Measurement& one : record.measurements) {
        if (one.test != info.test || one.rate) continue;
        entry.is_wrong = entry.is_wrong || one.status == probe::Status::wrong || one.status == probe::Status::failed;
        entry.reason = one.reason;
      }
      if (const probe::Measurement* best = record.best(info.test); best != nullptr && !entry.is_wrong) {
        entry.cost = 1 / *best->rate;
        entry.shown = concat(figure(*best->rate), ' ', info.unit);
      }
      if (entry.cost > 0 || !entry.reason.empty() || entry.is_wrong) side.entries.push_back(std::move(entry));
    }
  }
}

Side side_of(const Inputs& inputs, bool is_fleet) {
  if (!inputs.provider_tables.empty()) {
    fail<InvalidArgument>(printable(inputs.provider_tables[0].source),
                          " is a table of perf_report, which does not say whether higher is better");
  }
  Side side;
  for (const Run& run : inputs.runs) add_run(side, run);
  add_cards(side, inputs.probes, is_fleet);
  add_cards(side, inputs.gpubench_cards, false);
  return side;
}

std::string percent(double share) { return fixed(100 * share, 1) + '%'; }

class Changes {
 public:
  explicit Changes(double threshold) : threshold_(threshold) {}

  // Either may be null.
  void add(const Entry* before, const Entry* after) {
    const bool had_figure = before != nullptr && before->cost > 0;
    const bool has_figure = after != nullptr && after->cost > 0;
    if (after != nullptr && after->is_wrong) {
      list(wrong_, *after, {after->reason}, true);
    } else if (had_figure && !has_figure) {
      list(vanished_, *before, {after != nullptr ? joined({"skipped", after->reason}, ": ") : "absent"}, true);
    } else if (had_figure) {
      weigh(*before, *after);
    } else if (has_figure) {
      ++added_;
    }
  }

  Comparison finish(Section section, const std::string& warning) {
    section.blocks.emplace_back(concat(slower_.rows.size(), " slower, ", faster_.rows.size(), " faster, ", unchanged_,
                                       " unchanged, ", vanished_.rows.size(), " vanished, ", wrong_.rows.size(),
                                       " wrong, ", added_, " new."));
    for (Table* table : {&wrong_, &vanished_, &slower_, &faster_}) {
      table->caption = joined({warning, table->caption}, " ");
      section.add(std::move(*table));
    }
    section.blocks.emplace_back(regressions_ == 0 ? "No regression." : counted(regressions_, "regression") + '.');
    return {std::move(section), regressions_};
  }

 private:
  void list(Table& table, const Entry& entry, Cells cells, bool is_worse) {
    regressions_ += is_worse && !entry.is_peer ? 1 : 0;
    cells.insert(cells.begin(), {entry.name, entry.variant + (entry.is_peer ? " (peer)" : "")});
    table.rows.push_back(std::move(cells));
  }

  void weigh(const Entry& before, const Entry& after) {
    const double noise = before.spread + after.spread;
    const double ratio = after.cost / before.cost;
    constexpr double kRounding = 1e-9;
    if (std::max(ratio, 1 / ratio) - 1 <= std::max(threshold_, noise) + kRounding) {
      ++unchanged_;
      return;
    }
    list(ratio > 1 ? slower_ : faster_, after,
         {before.shown, after.shown, (ratio > 1 ? "+" : "") + percent(ratio - 1), noise > 0 ? percent(noise) : ""},
         ratio > 1);
  }

  double threshold_;
  Table wrong_{"Wrong", {"case", "variant", "reason"}, "lll"};
  Table vanished_{"Vanished", {"case", "variant", "now"}, "lll"};
  Table slower_{"Slower", {"case", "variant", "old", "new", "time", "noise"}, "llrrrr"};
  Table faster_{"Faster", slower_.header, slower_.alignment};
  std::size_t unchanged_ = 0;
  std::size_t added_ = 0;
  std::size_t regressions_ = 0;
};

std::string text_of(const std::set<std::string>& conditions) {
  if (conditions.size() > 1) return concat(*conditions.begin(), " (and ", conditions.size() - 1, " more)");
  return conditions.empty() || conditions.begin()->empty() ? "not recorded" : *conditions.begin();
}

}  // namespace

Comparison compare(const Inputs& old_inputs, const Inputs& new_inputs, double threshold) {
  const bool is_fleet = old_inputs.probes.size() > 1 || new_inputs.probes.size() > 1;
  const Side before = side_of(old_inputs, is_fleet);
  const Side after = side_of(new_inputs, is_fleet);
  // Equal keys keep their order, so the nth entry of a name meets the other side's nth.
  std::multimap<std::pair<std::string_view, std::string_view>, const Entry*> unmatched;
  for (const Entry& entry : after.entries) unmatched.insert({{entry.name, entry.variant}, &entry});
  Changes changes(threshold);
  for (const Entry& entry : before.entries) {
    const auto found = unmatched.extract({entry.name, entry.variant});
    changes.add(&entry, found ? found.mapped() : nullptr);
  }
  if (unmatched.size() == after.entries.size()) {
    fail<InvalidArgument>(
        "the two have no case in common; suite, op, shape, dtype, options, timing mode and cache state ",
        "must all agree");
  }
  for (const auto& [key, added] : unmatched) changes.add(nullptr, added);

  Section section{
      "Comparison",
      {{"Old", text_of(before.conditions)}, {"New", text_of(after.conditions)}, {"Threshold", percent(threshold)}}};
  if (before.cards != after.cards) section.blocks.emplace_back("The cards differ, so a change may be the card's.");
  const auto warning = [](const char* name, const Side& side) {
    return side.warning.empty() ? "" : name + side.warning;
  };
  const std::string warnings = joined({warning("Old: ", before), warning("New: ", after)}, " ");
  if (!warnings.empty()) section.facts.emplace_back("Warning", warnings);
  return changes.finish(std::move(section), warnings);
}

}  // namespace ridgeline::report
