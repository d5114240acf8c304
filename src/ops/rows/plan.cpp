#include "ops/rows/plan.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>
#include <optional>

namespace ridgeline::ops::rows {
namespace {

using Count = std::int64_t;

constexpr int kWarp = 32;
constexpr int kSmallBlock = 128;
constexpr int kUsualBlock = 256;
constexpr int kThreadsToFillAnSm = 1024;
constexpr int kPortableClusterBlocks = 8;
constexpr int kLanesPerCacheLine = 8;
constexpr int kMaxParts = 256;
constexpr Count kInvariantRows = 4096;
constexpr Count kMaxBlocks = std::numeric_limits<int>::max();

// A count that does not fit gives a grid that why_not() refuses.
int saturated(Count count) { return static_cast<int>(std::min(count, kMaxBlocks)); }

// Cuts a problem up for one strategy.
class Planner {
 public:
  Planner(Strategy strategy, const Problem& problem, const DeviceFacts& device, bool invariant)
      : problem_(problem),
        strategy_(strategy),
        has_first_pass_(strategy == Strategy::stream && reduces(problem.op)),
        keeps_sums_(facts_of(problem.op).gradients > 0),
        layout_(compiled_layout(problem.op, strategy, problem.layout)),
        width_(width_of(layout_, size_of(problem.dtype))),
        budget_(budget_of(problem, strategy, layout_)),
        sms_(device.sm_count),
        cluster_limit_(device.largest_cluster),
        invariant_(invariant),
        true_rows_(std::max<Count>(problem.rows, 1)),
        rows_(invariant ? kInvariantRows : true_rows_),
        accesses_(std::max<Count>(problem.columns / width_, 1)) {}

  bool fits(Count threads) const { return accesses_ <= threads * budget_.most_slots; }
  bool wants_more_than_a_warp() const { return team_for(spreading_slots()) > kWarp; }

  // One SM takes longer over such a row than a cluster takes to exchange its statistic, and most SMs would be idle.
  bool has_few_long_rows() const {
    return facts_of(problem_.op).any_shape && problem_.columns > 8192 && 2 * rows_ <= sms_;
  }

  // Past 8, a cluster needs 16 SMs in one GPC. A card has at most 8 GPCs, and their SMs come in pairs.
  int largest_cluster() const {
    return std::min(sms_ > 8 * 14 ? kMaxClusterBlocks : kPortableClusterBlocks, cluster_limit_);
  }

  bool reads_twice() const { return has_first_pass_ && problem_.rows > 0; }

  // Planning a small problem twice would show in the time of an eager call.
  bool needs_too_many_blocks() const {
    constexpr Count kSurelyFew = 1 << 20;
    if (true_rows_ < kSurelyFew && accesses_ < kSurelyFew && true_rows_ * accesses_ < kSurelyFew) return false;
    const Plan whole = plan();
    return std::max(whole.tiling.blocks(), whole.first_pass.blocks()) >= kMaxBlocks;
  }

  Plan plan() const {
    Plan plan{.strategy = strategy_, .layout = layout_, .tiling = main_pass()};
    if (const std::optional<Tiling> batches = in_batches()) {
      plan = {.strategy = strategy_, .layout = Layout::peeled, .tiling = *batches, .batched = true};
    }
    if (problem_.dweight.data != nullptr || problem_.dbias.data != nullptr) {
      const int floats =
          facts_of(problem_.op).gradients * column_sums_per_thread(plan.layout, width_, plan.tiling.slots);
      plan.shared_bytes = plan.tiling.threads() * floats * static_cast<int>(sizeof(float));
      plan.adds_groups = plan.tiling.groups > 1;
    }
    // Started early, the kernel that adds the groups up would crowd onto the few SMs that have no group.
    plan.starts_next_early = !plan.adds_groups && !leaves_uneven_room(plan.tiling);
    if (strategy_ == Strategy::cluster) plan.rows_ahead = rows_ahead();
    plan.has_first_pass = reads_twice();
    if (plan.has_first_pass) plan.first_pass = first_pass();
    return plan;
  }

 private:
  Tiling main_pass() const {
    switch (strategy_) {
      case Strategy::warp:
        return stacked(std::min(team_for(std::min(spreading_slots(), slots_for(kLanesPerCacheLine))), kWarp));
      case Strategy::block:
        // A second slot costs less than twice the warps would at the barrier.
        return stacked(std::clamp(team_for(std::max(spreading_slots(), 2)), 2 * kWarp, kMaxThreads));
      case Strategy::cluster:
        return across_cluster();
      default:
        return streamed();
    }
  }

  // A kernel that starts early crowds onto the SMs that have room first. That costs more than its start-up does after
  // one wave that takes about half of each SM, as softmax's light threads can.
  bool leaves_uneven_room(const Tiling& tiling) const {
    const Count threads = tiling.blocks() * tiling.threads();
    const bool light = problem_.op == Op::softmax || problem_.op == Op::softmax_backward;
    return light && threads > sms_ * kMaxThreads && threads <= sms_ * kThreadsToFillAnSm;
  }

  // Much further ahead, lines leave L2 again before they are read.
  int rows_ahead() const {
    constexpr Count kBytesAhead = 2 << 20;
    const Count inputs = problem_.data[kDy] != nullptr || problem_.data[kAddend] != nullptr ? 2 : 1;
    return saturated(ceil_div(kBytesAhead, inputs * accesses_ * kVectorBytes));
  }

  // The compiled count at which that many threads cover a row, or else the largest.
  int slots_for(Count threads) const {
    const Count needed = std::clamp<Count>(ceil_div(accesses_, threads), budget_.fewest_slots, budget_.most_slots);
    return static_cast<int>(std::bit_ceil(static_cast<unsigned>(needed)));
  }

  // As few as still let every row be on the chip at once: slots take turns, while threads run side by side.
  int spreading_slots() const {
    int threads_per_sm = kThreadsToFillAnSm;
    if (keeps_sums_) threads_per_sm = kMaxThreads;                 // all that its registers allow
    if (problem_.op == Op::row_sum) threads_per_sm = kUsualBlock;  // it has next to nothing to compute
    const Count threads = sms_ * threads_per_sm;
    // Where there are turns anyway, short ones win by loading ahead, if their teams leave few of an SM's threads idle.
    const bool takes_turns = keeps_sums_ && rows_ * accesses_ > threads * budget_.usual_slots;
    const bool short_turns = takes_turns && layout_ != Layout::strided && facts_of(problem_.op).gradients == 1 &&
                             kMaxThreads % team_for(kMostSlotsAhead) <= 2 * kWarp;
    const int most = short_turns ? kMostSlotsAhead : budget_.usual_slots;
    return std::min(slots_for(std::max<Count>(threads / rows_, 1)), most);
  }

  int team_for(int slots) const {
    const Count least = problem_.layout == Layout::peeled ? kMaxLooseColumns : 1;
    const auto threads = static_cast<unsigned>(std::clamp<Count>(ceil_div(accesses_, slots), least, kMaxThreads));
    return static_cast<int>(threads <= kWarp ? std::bit_ceil(threads) : round_up(threads, kWarp));
  }

  // Fills a block with teams that each hold a whole row.
  Tiling stacked(int team) const {
    int teams = std::max(1, kSmallBlock / team);
    if (keeps_sums_) {
      // The fewer the groups, the less there is to add up afterwards; one group leaves nothing.
      const int most = kMaxThreads / team;
      const Count wanted = rows_ <= most && problem_.head_step == 0 ? rows_ : ceil_div(rows_, sms_);
      teams = static_cast<int>(std::min<Count>(round_up(wanted, teams), most));
    }
    return with_groups({.team = team, .teams = teams, .slots = slots_for(team)}, sms_ * (kMaxThreads / (team * teams)));
  }

  // A block an SM. It computes on a whole batch however little of it is filled, so most must be.
  std::optional<Tiling> in_batches() const {
    if (invariant_ || strategy_ != Strategy::block || !has_batch_kernel(problem_)) return std::nullopt;
    const Tiling tiling = with_groups({.team = kMaxThreads, .slots = batch_slots(size_of(problem_.dtype))}, sms_);
    const Count room = Count{tiling.team} * tiling.slots;
    const Count rows = ceil_div(rows_, tiling.groups);
    const bool fits = accesses_ <= room && rows <= kBatchRows && tiling.groups > 1;
    const bool fills = 4 * accesses_ > 3 * room && 2 * rows > kBatchRows;
    return fits && fills ? std::optional(tiling) : std::nullopt;
  }

  Tiling across_cluster() const {
    const int idle_limit = keeps_sums_ ? largest_cluster() : std::min(kPortableClusterBlocks, cluster_limit_);
    int blocks = 2;
    while (blocks < largest_cluster() && accesses_ > Count{blocks} * kUsualBlock * budget_.usual_slots) blocks *= 2;
    while (blocks < idle_limit && 2 * rows_ * blocks <= sms_) blocks *= 2;

    const int roomy = std::min(slots_for(Count{blocks} * kUsualBlock), budget_.usual_slots);
    const int slots = std::max(roomy, slots_for(Count{blocks} * kMaxThreads));
    const auto team = static_cast<int>(round_up(ceil_div(accesses_, blocks * slots), kWarp));
    // GPCs differ in size, so the last cluster that the number of SMs allows rarely finds room.
    const Count resident = (sms_ * (kMaxThreads / team) / blocks) - 1;
    return with_groups({.team = team, .slots = slots, .segments = blocks}, resident);
  }

  // Narrower where that is needed to give each SM a block.
  int stream_team(int slots) const {
    const Count spread = rows_ * accesses_ / (sms_ * slots);
    const Count widest = std::clamp<Count>(spread, kSmallBlock, kUsualBlock) / kSmallBlock * kSmallBlock;
    return static_cast<int>(std::clamp<Count>(team_for(slots), has_first_pass_ ? kWarp : 1, widest));
  }

  Tiling first_pass() const {
    const int slots = budget_.usual_slots;
    const int team = stream_team(slots);
    // Once the card is full, more parts only give the second pass more to merge.
    const Count enough = std::min<Count>(ceil_div(8 * sms_, rows_), kMaxParts);
    const Count parts = std::min(ceil_div(accesses_, team * slots), enough);
    return {.team = team, .slots = slots, .segments = saturated(parts), .groups = saturated(true_rows_)};
  }

  // The pass that writes.
  Tiling streamed() const {
    const int slots = has_first_pass_ ? budget_.usual_slots : spreading_slots();
    if (problem_.op == Op::row_sum)
      return with_groups({.team = kWarp, .teams = kSmallBlock / kWarp, .slots = slots}, 0);

    int team = stream_team(slots);
    int teams = std::max(1, kSmallBlock / team);
    if (keeps_sums_ && rows_ >= kUsualBlock / kWarp) {  // narrow teams on many rows leave few groups
      team = kWarp;
      teams = kUsualBlock / kWarp;
    }
    const int segments = saturated(ceil_div(accesses_, team * slots));
    const Count resident = sms_ * (kMaxThreads / (team * teams)) / segments;
    return with_groups({.team = team, .teams = teams, .slots = slots, .segments = segments}, resident);
  }

  // A team takes one row, unless it keeps sums for dweight. Then up to `resident` groups share the rows evenly.
  Tiling with_groups(Tiling tiling, Count resident) const {
    Count groups = ceil_div(true_rows_, tiling.teams);
    if (keeps_sums_) {
      // A thread's sums belong to its columns, so all of a block's rows must have one body. Bodies repeat this often.
      const int period = width_ / std::gcd(width_, int{problem_.head_step});
      const Count turns = ceil_div(groups, std::max<Count>(resident / period, 1) * period);
      if (turns > 1 || tiling.teams > 1) groups = round_up(ceil_div(groups, turns), period);
      tiling.interleaved = period > 1;
    }
    tiling.groups = saturated(groups);
    return tiling;
  }

  const Problem& problem_;
  Strategy strategy_;
  bool has_first_pass_;
  bool keeps_sums_;
  Layout layout_;
  int width_;
  Budget budget_;
  Count sms_;
  int cluster_limit_;
  bool invariant_;
  Count true_rows_;
  Count rows_;      // that the plan is made for
  Count accesses_;  // in a row's body, at most
};

Objection objection_to(Strategy strategy, const Planner& planner, const DeviceFacts& device) {
  switch (strategy) {
    case Strategy::warp:
      if (!planner.fits(kWarp)) return cannot("a row does not fit in a warp's registers");
      if (planner.wants_more_than_a_warp()) return slower("a row keeps more than a warp busy");
      return {};
    case Strategy::block:
      if (!planner.fits(kMaxThreads)) return cannot("a row does not fit in a block's registers");
      if (device.runs(Backend::sm90) && planner.has_few_long_rows())
        return slower("a block a row leaves most SMs idle");
      return {};
    case Strategy::cluster:
      if (!planner.fits(Count{planner.largest_cluster()} * kMaxThreads)) {
        return cannot("a row does not fit in a cluster's registers");
      }
      return {};
    default:
      return {};
  }
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Plan& plan) {
  constexpr std::array kLayouts{"aligned", "peeled", "strided"};
  const Tiling& tiling = plan.tiling;
  return stream << kLayouts.at(static_cast<std::size_t>(plan.layout)) << ' ' << tiling.segments << 'x' << tiling.team
                << 'x' << tiling.slots << (plan.batched ? " batched" : "");
}

Objection why_not(Strategy strategy, const Problem& problem, const DeviceFacts& device, bool invariant) {
  const Planner planner(strategy, problem, device, invariant);
  const Objection objection = objection_to(strategy, planner, device);
  if (objection && !objection.only_slower) return objection;

  if (planner.needs_too_many_blocks()) return cannot("it would need 2^31 blocks or more");
  // Reached where the caller has ruled clusters out.
  if (planner.reads_twice() && Planner(Strategy::block, problem, device, invariant).fits(kMaxThreads)) {
    return slower("it reads each row twice");
  }
  return objection;
}

Plan make_plan(Strategy strategy, const Problem& problem, const DeviceFacts& device, bool invariant) {
  return Planner(strategy, problem, device, invariant).plan();
}

}  // namespace ridgeline::ops::rows
