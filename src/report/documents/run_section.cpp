#include <algorithm>

#include "report/documents/sections.h"
#include "report/strings.h"
#include "runtime/collections.h"

namespace ridgeline::report {
namespace {

using workloads::Result;

constexpr std::size_t kMostUnfolded = 10;

Table summary_table(const Analysis& analysis) {
  const auto cells_of = [&](const Group& group) { return summary_cells(group, analysis.label(*group.worst.row)); };
  return {"", summary_header(), std::string(kSummaryAlignment), transformed(analysis.groups, cells_of)};
}

// A match may lack its baseline.
Table match_table(const Analysis& analysis, std::string caption, const std::vector<Match>& matches) {
  Table table{std::move(caption),
              {"case", "shape", "variant", "time us", "rate", "over", "its time us", "speed-up"},
              "lllrrlrr"};
  table.folded = matches.size() > kMostUnfolded;
  for (const Match& match : matches) {
    const Result& row = *match.row;
    Cells cells{analysis.label(row), workloads::text_of(row.which.shape),
                row.variant == workloads::kOwnVariant ? "" : row.variant, figure(row.timing.median_us),
                text_of(rate_of(row))};
    if (const Result* baseline = match.baseline) {
      cells.insert(cells.end(), {baseline->variant, figure(baseline->timing.median_us), fixed(match.speed_up(), 3)});
    }
    cells.resize(table.header.size());
    table.rows.push_back(std::move(cells));
  }
  return table;
}

Table lost_table(const Analysis& analysis) {
  std::vector<Match> lost;
  for (const Group& group : analysis.groups)
    std::ranges::copy_if(group.matches, std::back_inserter(lost), &Match::lost);
  std::ranges::stable_sort(lost, {}, &Match::speed_up);
  return match_table(analysis, "Lost: " + counted(lost.size(), "case") + ", worst first", lost);
}

Table case_table(const Analysis& analysis) {
  std::vector<Match> all;
  for (const Rows one_case : cases_of(analysis.run.record.rows)) {
    const std::vector<Match> matches = matches_of(one_case);
    all.insert(all.end(), matches.begin(), matches.end());
    for (const Result& row : one_case) {
      if (matches.empty() && row.status == workloads::Status::ok) all.push_back({&row, nullptr});
    }
  }
  Table table = match_table(analysis, "Every case", all);
  table.folded = true;
  return table;
}

Table wrong_table(const Analysis& analysis) {
  Table table{"Wrong results", {"case", "shape", "variant", "reason"}, "llll"};
  for (const Result& row : analysis.run.record.rows) {
    if (row.status != workloads::Status::wrong) continue;
    table.rows.push_back({analysis.label(row), workloads::text_of(row.which.shape), row.variant, row.reason});
  }
  return table;
}

Table off_trend_table(const Analysis& analysis) {
  Table table{"", {"case", "shape", "variant", "time us", "which is"}, "lllrl"};
  for (const Result& row : analysis.run.record.rows) {
    if (analysis.off_trend(row) == 1) continue;
    table.rows.push_back({analysis.label(row), workloads::text_of(row.which.shape), row.variant,
                          figure(row.timing.median_us), trend_note(analysis.off_trend(row))});
  }
  table.caption = "Off trend: " + counted(table.rows.size(), "point");
  table.folded = table.rows.size() > kMostUnfolded;
  return table;
}

Table series_table(const Analysis& analysis, Rows series) {
  Table table{analysis.label(series[0]), result_header(series[0]), std::string(kResultAlignment)};
  table.header.back() = "notes";
  if (table.caption.empty()) table.caption = "Every row";
  for (const Rows one_case : cases_of(series)) {
    const Result* row = one_case.data();
    for (Cells& cells : result_cells(one_case)) {
      cells.back() = joined({analysis.off_trend(*row++) != 1 ? "OFF TREND" : "", cells.back()}, " ");
      table.rows.push_back(std::move(cells));
    }
  }
  return table;
}

// A table for each would be a table for each row.
Table table_of_single_rows(const Analysis& analysis) {
  Table all{"Every row", {}, ""};
  for (const Rows series : series_of(analysis.run.record.rows)) {
    Table one = series_table(analysis, series);
    one.rows.front().front() = joined({one.caption, one.rows.front().front()}, " ");
    all.rows.push_back(std::move(one.rows.front()));
    all.header = std::move(one.header);
    all.alignment = one.alignment;
  }
  all.header.front() = "case";
  return all;
}

void add_every_row(Section& section, const Analysis& analysis) {
  const Rows rows = analysis.run.record.rows;
  const std::vector<Rows> all_series = series_of(rows);
  const auto shares_unit = [&](const Result& row) { return rate_unit_of(row) == rate_unit_of(rows[0]); };
  if (all_series.size() == rows.size() && rows.size() > 1 && std::ranges::all_of(rows, shares_unit)) {
    section.add(table_of_single_rows(analysis));
    return;
  }
  for (const Rows series : all_series) {
    Table table = series_table(analysis, series);
    table.folded = true;
    section.add(std::move(table));
  }
}

}  // namespace

Conditions conditions_of(const Analysis& analysis) {
  const Meta& meta = analysis.run.record.meta;
  return {meta.device, joined(analysis.timing_modes, " and "), joined(analysis.cache_states, " and "), meta.utc,
          text_of(meta.load_before, meta.load_after)};
}

Section run_section(const Run& run, const Inputs& inputs, Detail detail) {
  const Analysis analysis(run);
  const Meta& meta = run.record.meta;
  Section section = section_under(joined({run.source, run.title}, ": "), conditions_of(analysis));
  if (!meta.backend.empty() && meta.backend != "auto") section.facts.emplace_back("Back end", meta.backend);
  if (!meta.commit.empty()) section.facts.emplace_back("Commit", meta.commit);
  const auto peers = transformed(meta.peers, [](const auto& peer) { return joined({peer.first, peer.second}, " "); });
  if (!peers.empty()) section.facts.emplace_back("Peers", joined(peers, ", "));

  section.add(summary_table(analysis));
  section.blocks.emplace_back(
      joined({row_counts(run.record.rows), meta.complete ? "" : "The run was interrupted, so later cases are missing.",
              run.remark},
             " "));
  section.add(wrong_table(analysis));
  section.add(lost_table(analysis));
  section.add(off_trend_table(analysis));
  if (detail.charts) add_run_charts(section, analysis, inputs, detail);
  if (detail.brief) {
    section.add(case_table(analysis));
  } else {
    add_every_row(section, analysis);
  }
  for (Block& block : section.blocks) {
    if (auto* table = std::get_if<Table>(&block)) table->caption = joined({warning_of(meta), table->caption}, " ");
  }
  return section;
}

}  // namespace ridgeline::report
