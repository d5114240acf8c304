// Fits the constants of matmul's cost models to an H100 or H200. CONTRIBUTING.md says how to use it.
//
//   fit_matmul time SUITE... >times.txt  times the likeliest plans for each 16-bit case, from rotating buffers, on the
//                                        card; a number stands for matmul-random with that seed
//   fit_matmul fit <times.txt            prints the constants that best predict those times; needs no card
//
// Several cards' files may be joined. Each starts with `card` and its memory rate, and has a line `# m n k
// a_is_column_major b_is_column_major dtype` for each shape, and then one for each plan: its microseconds and its name.
#include <algorithm>
#include <bit>
#include <cmath>
#include <iostream>
#include <map>
#include <sstream>

#include "../tests/support/cards.h"
#include "harness/rig.h"
#include "harness/stopwatch.h"
#include "harness/workloads/selection.h"
#include "ops/matmul/check/workload.h"
#include "ops/matmul/lowering.h"
#include "ops/matmul/shallow/cost.h"
#include "ops/matmul/shallow/kernel.h"
#include "ops/matmul/skinny/cost.h"
#include "ops/matmul/skinny/kernel.h"
#include "ops/matmul/sm90/cost.h"
#include "ops/matmul/sm90/launch.h"
#include "runtime/cuda/device.h"
#include "runtime/elements.h"

namespace ridgeline::ops::matmul {
namespace {

constexpr double kClocksPerMicrosecond = 1750;

struct Constants {
  skinny::Constants skinny;
  sm90::Constants wgmma;
  shallow::Constants shallow;
};
using Values = std::array<double, sizeof(Constants) / sizeof(double)>;

struct Candidate {
  std::string name;
  std::function<double(const Constants&)> clocks;
  std::function<void(const Problem&, const Context&)> run;
  double microseconds = 0;
};

struct Race : std::vector<Candidate> {
  std::string shape;
};

Race candidates_for(const Problem& problem, double memory_rate) {
  DeviceFacts card = h100();
  card.memory_rate = memory_rate;
  Race race;
  const Problem thin = skinny::oriented(problem);
  const skinny::Shape shape = skinny::shape_of(thin).value();
  for (const skinny::Plan& plan : skinny::plans_for(shape, card)) {
    race.push_back(
        {concat("S ", plan.warp_tile, ' ', plan.rows, ' ', plan.columns, ' ', plan.splits),
         [=](const Constants& all) { return skinny::estimated_clocks(shape, plan, card, all.skinny); },
         [=](const Problem& own, const Context& context) { skinny::run_plan(skinny::oriented(own), plan, context); }});
  }
  for (const shallow::Plan& plan : shallow::plans_for(problem, card)) {
    race.push_back({concat("H ", plan.columns),
                    [=, sizes = shallow::shape_of(problem)](const Constants& all) {
                      return shallow::estimated_clocks(sizes, plan, card, all.shallow);
                    },
                    [=](const Problem& own, const Context& context) { shallow::run_plan(own, plan, context); }});
  }
  for (const bool transposed : {false, true}) {
    const Problem wide = transposed ? problem.transposed() : problem;
    const sm90::Shape lines = sm90::shape_of(wide);
    for (std::size_t tile = 0; tile < sm90::kTiles.size(); ++tile) {
      for (const sm90::Plan& plan : sm90::plans_for_tile(lines, tile, card)) {
        race.push_back(
            {concat("W ", int{transposed}, ' ', tile, ' ', plan.sharing.b, 'x', plan.sharing.a, ' ', plan.splits),
             [=](const Constants& all) { return sm90::estimated_clocks(lines, plan, card, all.wgmma); },
             [=](const Problem& own, const Context& context) {
               sm90::run_plan(transposed ? own.transposed() : own, plan, context);
             }});
      }
    }
  }
  return race;
}

void time_case(harness::Rig& rig, const workloads::Case& which) {
  constexpr std::size_t kLikeliest = 50;
  constexpr int kCalls = 16;
  const auto workload = workloads::standard_catalog().make(which);
  workload->allocate(rig.context().device);
  const auto problem = [&] {
    const workloads::MatmulCall call = dynamic_cast<workloads::MatmulWorkload&>(*workload).calls().front();
    return Lowering(call.out, call.a, call.b, call.options)[0];
  };
  const double bytes = workload->rotated_bytes();
  const double in_pool = std::ceil(static_cast<double>(harness::pool_bytes(rig.context().device)) / bytes);
  const int copies = workload->replicate(static_cast<int>(std::min<double>(in_pool, kCalls)));
  Race race = candidates_for(problem(), gpu::supported_facts_of(rig.context()).memory_rate);
  std::ranges::sort(race, {}, [](const Candidate& one) { return one.clocks({}); });
  race.resize(std::min(race.size(), kLikeliest));

  std::vector<std::function<void()>> calls;
  for (const Candidate& one : race)
    calls.emplace_back([&] { one.run(problem(), rig.context()); })();  // takes its scratch
  const harness::Rotation rotation{copies, bytes, [&](int copy) { workload->select_copy(copy); }};
  const auto stopwatch =
      harness::make_stopwatch(rig.context().device, rig.context().stream,
                              {harness::Launch::graph, harness::CacheState::rotating, rotation}, calls);
  std::cout << "# " << which.shape[0] << ' ' << which.shape[1] << ' ' << which.shape[2] << ' '
            << which.has_option("a_order", "column") << ' ' << which.has_option("b_order", "column") << ' '
            << which.dtype << '\n';
  for (std::size_t i = 0; i < race.size(); ++i) {
    stopwatch->set_calls(i, round_up(kCalls / 2, copies));
    std::cout << std::ranges::min(stopwatch->sample(std::array{i, i, i})) << ' ' << race[i].name << '\n';
  }
}

Problem problem_of(std::istream& line) {
  std::int64_t m = 0, n = 0, k = 0;
  bool a_by_columns = false, b_by_columns = false;
  std::string name;
  line >> m >> n >> k >> a_by_columns >> b_by_columns >> name;
  const DType dtype = dtype_named(name).value();
  alignas(256) static char nowhere = 0;
  const auto view = [&](DType of, std::int64_t rows, std::int64_t columns, bool by_columns) {
    return by_columns ? TensorView(&nowhere, of, {columns, rows}).transposed()
                      : TensorView(&nowhere, of, {rows, columns});
  };
  return Lowering(view(workloads::usual_matmul(m, n, k, dtype).out, m, n, false), view(dtype, m, k, a_by_columns),
                  view(dtype, k, n, b_by_columns), {})[0];
}

std::vector<Race> read_races(std::istream& file) {
  std::vector<Race> races;
  Race untimed;
  double memory_rate = 0;
  for (std::string first, rest; file >> first && std::getline(file >> std::ws, rest);) {
    if (first == "card") {
      memory_rate = std::stod(rest);
    } else if (first == "#") {
      std::istringstream line(rest);
      untimed = candidates_for(problem_of(line), memory_rate);
      races.emplace_back().shape = rest;
    } else if (const auto found = std::ranges::find(untimed, rest, &Candidate::name); found != untimed.end()) {
      races.back().emplace_back(*found).microseconds = std::stod(first);
    }
  }
  std::erase_if(races, [](const Race& race) { return race.empty(); });
  return races;
}

// Both are means of logarithms. Plans that come near to winning count for most in the error.
struct Score {
  double error = 0;
  double loss = 0;  // of choosing by the model, softened so that it has a slope
};

Score score_of(const std::vector<Race>& races, const Values& values) {
  const auto constants = std::bit_cast<Constants>(values);
  Score score;
  for (const Race& race : races) {
    const double best = std::ranges::min_element(race, {}, &Candidate::microseconds)->microseconds;
    double error = 0, weights = 0, loss = 0, chances = 0;
    for (const Candidate& one : race) {
      const double predicted = std::log(one.clocks(constants) / kClocksPerMicrosecond / best);
      const double actual = std::log(one.microseconds / best);
      const double weight = std::exp(-2 * std::min(actual, predicted));
      const double chance = std::exp(-40 * predicted);
      error += weight * std::abs(predicted - actual);
      weights += weight;
      loss += chance * actual * (1 + (4 * actual));
      chances += chance;
    }
    score.error += error / weights / static_cast<double>(races.size());
    score.loss += loss / chances / static_cast<double>(races.size());
  }
  return score;
}

// Each shape's plan by the model, beside its fastest.
void show_choices(const std::vector<Race>& races, const Constants& constants) {
  const auto predicted = [&](const Candidate& one) { return one.clocks(constants) / kClocksPerMicrosecond; };
  for (const Race& race : races) {
    const Candidate chosen = std::ranges::min(race, {}, predicted);
    const Candidate best = std::ranges::min(race, {}, &Candidate::microseconds);
    std::cout << best.microseconds / chosen.microseconds << " | " << race.shape;
    for (const Candidate& one : {chosen, best})
      std::cout << " | " << one.name << ": " << one.microseconds << " us, predicted " << predicted(one);
    std::cout << '\n';
  }
}

// Scales one constant at a time, in ever smaller steps.
void fit(const std::vector<Race>& races) {
  auto values = std::bit_cast<Values>(Constants{});
  Score best = score_of(races, values);
  for (int round = 0; round < 30; ++round) {
    const double step = 0.5 * std::pow(0.88, round);
    for (double& value : values) {
      for (const double factor : {1 + step, 1 / (1 + step)}) {
        value *= factor;
        const Score score = score_of(races, values);
        if (score.error + score.loss < best.error + best.loss - 1e-6) {
          best = score;
          break;
        }
        value /= factor;
      }
    }
  }
  std::cout.precision(3);
  show_choices(races, std::bit_cast<Constants>(values));
  std::cout << "error " << best.error << ", loss " << best.loss
            << "; skinny/cost.h, sm90/cost.h and shallow/cost.h, in order:\n";
  for (const double value : values) std::cout << value << '\n';
}

void time_suites(std::span<const std::string> seeds) {
  harness::Rig rig(cuda_device(0));
  const DeviceFacts& card = gpu::supported_facts_of({.device = cuda_device(0)});
  if (card.clusters_of_4 < h100().clusters_of_4 || card.clusters_of_8 < h100().clusters_of_8)
    std::cerr << "fit_matmul: this card holds fewer large clusters than the plans assume, so some will be slow\n";
  std::cout << "card " << card.memory_rate << '\n';
  for (const std::string& seed : seeds) {
    const bool is_seed = std::isdigit(static_cast<unsigned char>(seed[0])) != 0;
    workloads::Selection selection{.names = {is_seed ? "matmul-random" : seed}};
    if (is_seed) selection.seed = std::stoull(seed);
    for (const workloads::Case& which : workloads::select_cases(workloads::standard_catalog(), selection)) {
      // Larger products are bound by power, which so short a sample does not show.
      if (!is_half(dtype_named(which.dtype).value()) || which.shape[0] * which.shape[1] * which.shape[2] > 1LL << 35)
        continue;
      time_case(rig, which);
      rig.free_scratch();
    }
  }
}

void run(const std::vector<std::string>& arguments) {
  if (arguments == std::vector<std::string>{"fit"}) return fit(read_races(std::cin));
  if (arguments.size() < 2 || arguments[0] != "time") throw InvalidArgument("give `time SUITE...` or `fit`");
  time_suites(std::span(arguments).subspan(1));
}

}  // namespace
}  // namespace ridgeline::ops::matmul

int main(int count, char** words) try {
  ridgeline::ops::matmul::run({words + 1, words + count});
} catch (const std::exception& failure) {
  std::cerr << "fit_matmul: " << failure.what() << '\n';
  return 2;
}
