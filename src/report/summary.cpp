#include "report/summary.h"

#include <algorithm>
#include <tuple>

#include "report/statistics.h"
#include "report/strings.h"
#include "runtime/collections.h"

namespace ridgeline::report {
namespace {

using workloads::Result;
using workloads::Status;

bool has_ours(Rows one_case) { return std::ranges::any_of(one_case, &Result::is_ours); }

// Matches with a peer and with a copy are never averaged together, nor those with different references.
auto group_key(const Match& match) {
  const Result& row = *match.row;
  const std::string_view over = row.is_ours() && match.has_peer() ? "" : std::string_view(match.baseline->variant);
  return std::tuple_cat(std::tie(row.which.suite, row.which.op, row.which.dtype, row.which.options, row.timing_mode,
                                 row.cache, row.variant),
                        std::tuple(over));
}

Group group_of(const std::vector<Match>& matches) {
  const Match worst = std::ranges::min(matches, {}, &Match::speed_up);
  const std::string& baseline = worst.baseline->variant;
  const bool is_shared = std::ranges::all_of(matches, [&](Match match) { return match.baseline->variant == baseline; });
  return {matches, is_shared ? baseline : "fastest peer",
          static_cast<std::size_t>(std::ranges::count_if(matches, &Match::lost)),
          geometric_mean(transformed(matches, &Match::speed_up)), worst};
}

}  // namespace

const Result* baseline_of(Rows one_case) {
  const bool ours = has_ours(one_case);
  const auto rank = [&](const Result& row) {
    const bool is_stock = row.variant == "torch" || row.variant == "huggingface";
    return std::pair(row.variant == workloads::kCopyVariant, ours ? row.timing.median_us : !is_stock);
  };
  const Result* best = nullptr;
  for (const Result& row : one_case) {
    if (!row.is_ours() && row.status == Status::ok && (best == nullptr || rank(row) < rank(*best))) best = &row;
  }
  return best;
}

std::vector<Match> matches_of(Rows one_case) {
  const bool ours = has_ours(one_case);
  const Result* baseline = baseline_of(one_case);
  std::vector<Match> matches;
  for (const Result& row : one_case) {
    const bool is_judged = ours ? row.is_ours() : &row != baseline && row.variant != workloads::kCopyVariant;
    if (is_judged && baseline != nullptr && row.status == Status::ok) matches.push_back({&row, baseline});
  }
  return matches;
}

std::vector<Group> summarize(Rows rows) {
  const auto is_forced = [](Match match) { return match.row->is_ours() && contains(match.row->variant, ":"); };
  std::vector<Match> matches;
  for (const Rows one_case : cases_of(rows))
    std::ranges::remove_copy_if(matches_of(one_case), std::back_inserter(matches), is_forced);
  return transformed(grouped_by(std::move(matches), group_key), group_of);
}

}  // namespace ridgeline::report
