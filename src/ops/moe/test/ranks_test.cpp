// The layer over several ranks against the layer on one device. On the host, ranks are threads and NCCL is a fake. On a
// card they are processes, which share it through the real NCCL.
#include <gmock/gmock.h>

#include <cmath>
#include <functional>
#include <thread>

#include "ops/moe/parallel/rank.h"
#include "ops/moe/test/fake_nccl.h"
#include "ops/moe/test/known_experts.h"
#include "ops/moe/test/process_ranks.h"
#include "support/errors.h"

namespace ridgeline {
namespace {

using enum DType;
using workloads::GuardedTensor;
using workloads::Layout;
using workloads::MoeFormat;

constexpr std::int64_t kWidth = 64;

enum class Tokens : std::uint8_t { equal, unequal, replicated };

struct Scenario {
  MoeFormat format;
  MoeSplit split;
  Tokens tokens = Tokens::equal;
  bool routed = true;
  DType out = bf16;
  Layout layout = {};  // of x and out

  std::int64_t count_on(std::int64_t rank) const {
    return tokens == Tokens::unequal ? std::array{7, 0, 1, 5}.at(static_cast<std::size_t>(rank)) : 7;
  }
};

// Neither 7 experts nor 5 blocks divide evenly, and one of either leaves ranks with nothing.
std::vector<Scenario> scenarios_for(int ranks) {
  const std::array<Layout, 5> layouts{{{}, {.padding = 8}, {}, {.column_major = true}, {.misalignment = 1}}};
  std::vector<Scenario> scenarios;
  for (int tp = 1; tp <= ranks; tp *= 2) {
    for (const Tokens tokens : {Tokens::equal, Tokens::unequal, Tokens::replicated}) {
      for (const bool routed : {true, false}) {
        const std::size_t i = scenarios.size() + ranks;
        const bool tiny = i % 7 == 0;
        scenarios.push_back({workloads::kMoeFormats[i / 2 % 4],
                             {tiny ? 1 : 7, tiny ? 32 : 160, tp, ranks / tp},
                             tokens,
                             routed,
                             std::array{bf16, fp16, fp32}[(i + (i / 6)) % 3],
                             layouts[i % 5]});
      }
    }
  }
  return scenarios;
}

class MoeRanks : public KnownExperts {
 protected:
  // What one rank passes.
  struct Arguments {
    Experts experts;
    MoeGroup group;
    TensorView x, router, ids, weights;
    MoeOptions options;
    MoeExpertsOptions experts_options;
    GuardedTensor* out;
  };

  Arguments arguments_of(const Scenario& scenario, const MoeShard& shard, std::int64_t rank) {
    const std::int64_t tokens = scenario.count_on(rank);
    const std::int64_t first = scenario.tokens == Tokens::replicated ? 0 : 100 * rank;
    const std::int64_t experts = scenario.split.experts;
    const std::int64_t k = std::min<std::int64_t>(experts, 3);
    const bool scaled = !scenario.routed && scenario.format.activations == e4m3;
    std::vector<double> ids = draws({1, tokens, k}, {1, first, 0}, 8);
    for (double& id : ids) id += 3;  // from -1, which names no expert, to 7, which does not either
    GuardedTensor& x = make(scaled ? e4m3 : bf16, {tokens, kWidth}, scenario.layout);
    x.fill({.deviation = 0.25, .step = 0.125}, static_cast<std::uint64_t>(first));
    return {.experts = experts_of(scenario.format, shard),
            .group = {nullptr, scenario.split, scenario.tokens == Tokens::unequal ? std::optional(8) : std::nullopt,
                      scenario.tokens == Tokens::replicated},
            .x = x.view(),
            .router = input(bf16, {experts, kWidth}, draws({1, experts, kWidth}, {3, 0, 0})),
            .ids = input(int32, {tokens, k}, ids),
            .weights = input(bf16, {tokens, k}, {0.5, 0.25, 1, 0.75}),
            .options = {.top_k = k, .router_bias = input(fp32, {experts}, {0.25, 0, -0.25})},
            .experts_options = {scaled ? std::optional(input(fp32, {tokens}, {1, 0.5, 1.5})) : std::nullopt},
            .out = &make(scenario.out, {tokens, kWidth}, scenario.layout)};
  }

  Arguments arguments_of(const Scenario& scenario, std::int64_t rank) {
    return arguments_of(scenario, moe_shard(scenario.split, rank), rank);
  }

  void expect_one_devices_result(const Scenario& scenario, std::int64_t rank, GuardedTensor& out) {
    const Arguments whole = arguments_of(scenario, {0, scenario.split.experts, 0, scenario.split.hidden}, rank);
    const Context context{.device = GetParam()};
    if (scenario.routed) {
      moe(context, whole.out->view(), whole.x, whole.router, whole.experts, whole.options);
    } else {
      moe_experts(context, whole.out->view(), whole.x, whole.ids, whole.weights, whole.experts, whole.experts_options);
    }
    workloads::Expected right(workloads::sample_rows(out.rows(), out.rows()), kWidth);
    for (std::size_t row = 0; const auto& values : rows_of(*whole.out)) {
      std::ranges::copy(values, right.row(row++).begin());
    }
    rows_of(out);
    const double tolerance =
        scenario.format.activations == e4m3 ? workloads::tolerance_of(e4m3) : 3 * workloads::tolerance_of(bf16);
    EXPECT_EQ(compare(out, right, tolerance).fault, "")
        << "rank " << rank << " of tp " << scenario.split.tp << ", ep " << scenario.split.ep << " in "
        << scenario.format.name << (scenario.routed ? ", routed, " : ", ") << scenario.out << ' ' << scenario.layout;
  }

 private:
  // A block of an endless table of eighths from -0.5 to 0.5, times a factor. Every format holds them, and the router's
  // sums of them are exact.
  static std::vector<double> draws(const Dims& shape, const Dims& origin, double factor = 1) {
    std::vector<double> values;
    for (std::int64_t i = 0; i < shape[0] * shape[1] * shape[2]; ++i) {
      const std::int64_t place = ((origin[0] + (i / shape[2] / shape[1])) << 32) +
                                 ((origin[1] + (i / shape[2] % shape[1])) << 16) + origin[2] + (i % shape[2]);
      values.push_back((static_cast<double>(workloads::scramble(place) % 9) - 4) / 8 * factor);
    }
    return values;
  }

  // Every rank passes b2.
  Experts experts_of(const MoeFormat& format, const MoeShard& shard) {
    const auto& [first, count, start, hidden] = shard;
    const Dims first_shape{count, 2 * hidden, kWidth};
    const Dims second_shape{count, kWidth, hidden};
    return {weights(format, first_shape, draws(first_shape, {100 + first, 2 * start, 0})),
            weights(format, second_shape, draws(second_shape, {200 + first, 0, start}, 0.25)),
            input(bf16, {count, 2 * hidden}, draws({1, count, 2 * hidden}, {4, first, 2 * start})),
            input(bf16, {count, kWidth}, draws({1, count, kWidth}, {5, first, 0}, 2))};
  }
};

class MoeThreadRanks : public MoeRanks {
 protected:
  static void call(const Arguments& given, bool routed = true) {
    const Context context;
    const ops::moe::Rank rank("op", FakeNccl::table(), context, given.experts, given.group);
    if (routed) return rank.run_layer(given.out->view(), given.x, given.router, given.options);
    rank.run_experts(given.out->view(), given.x, given.ids, given.weights, given.experts_options);
  }

  void expect_agreement(const Scenario& scenario, FakeNccl& nccl) {
    std::vector<Arguments> ranks;
    for (int rank = 0; rank < nccl.size(); ++rank) {
      ranks.emplace_back(arguments_of(scenario, rank)).group.communicator = nccl.communicator(rank);
    }
    std::vector<std::jthread> threads;
    threads.reserve(ranks.size());
    for (const Arguments& given : ranks) threads.emplace_back([&] { call(given, scenario.routed); });
    threads.clear();
    for (int rank = 0; const Arguments& given : ranks) expect_one_devices_result(scenario, rank++, *given.out);
  }

  static constexpr Scenario kPair{workloads::kBf16Bf16, {7, 160, 2, 1}};
};

TEST_P(MoeThreadRanks, AgreeWithOneDevice) {
  for (const int ranks : {1, 2, 4}) {
    FakeNccl nccl(ranks);
    for (const Scenario& scenario : scenarios_for(ranks)) expect_agreement(scenario, nccl);
  }
}

TEST_P(MoeThreadRanks, WaitForANonBlockingCommunicatorToQueueItsWork) {
  FakeNccl nccl(2);
  nccl.blocking = false;
  expect_agreement(kPair, nccl);
}

// As docs/moe-parallel.md gives them.
TEST_P(MoeThreadRanks, SendTheDocumentedBytes) {
  FakeNccl nccl(2);
  expect_agreement(kPair, nccl);
  const std::int64_t line = round_up((2 * kWidth) + (8 * 3) + 4, 32);
  EXPECT_THAT(nccl.bytes_given_by_rank_0, testing::ElementsAre(7 * line, 2 * 7 * 2 * kWidth));
}

TEST_P(MoeThreadRanks, RefuseBadArgumentsBeforeAnyCollective) {
  FakeNccl nccl(2);
  Arguments sound = arguments_of(kPair, 0);
  sound.group.communicator = nccl.communicator(0);
  const auto expect_refusal = [&](const std::string& text, const std::function<void(Arguments&)>& spoil) {
    Arguments given = sound;
    spoil(given);
    EXPECT_THAT([&] { call(given); }, fails_with<InvalidArgument>(text));
  };
  expect_refusal("is null", [](Arguments& given) { given.group.communicator = nullptr; });
  expect_refusal("the communicator's size, 2", [](Arguments& given) { given.group.split.ep = 2; });
  expect_refusal("the communicator's size, 2", [](Arguments& given) { given.group.split.tp = 0; });
  expect_refusal("rank 1 is 7 of 64", [&](Arguments& given) { given.group.communicator = nccl.communicator(1); });
  expect_refusal("the split decides", [](Arguments& given) { given.options.first_expert = 1; });
  expect_refusal("max_tokens is 6", [](Arguments& given) { given.group.max_tokens = 6; });
  expect_refusal("in all", [](Arguments& given) { given.group.max_tokens = 1 << 24; });
  expect_refusal("all the split's 8", [](Arguments& given) { given.group.split.experts = 8; });
  expect_refusal("overlaps x", [](Arguments& given) { given.x = given.out->view(); });
  EXPECT_THAT(nccl.bytes_given_by_rank_0, testing::IsEmpty());

  EXPECT_THAT([&] { moe_parallel({}, sound.out->view(), sound.x, sound.router, sound.experts, sound.group); },
              fails_with<Unsupported>("NCCL needs a card"));
  nccl.failure = ncclSystemError;
  EXPECT_THAT([&] { call(sound); }, fails_with<DeviceError>("an all-gather failed in NCCL: the fake's failure"));
}

INSTANTIATE_TEST_SUITE_P(Cpu, MoeThreadRanks, testing::Values(cpu_device()));

class MoeProcessRanks : public MoeRanks {
 protected:
  // Some scenarios also run from a graph, once an eager call has set NCCL up.
  void agree_with_one_device(const ProcessRank& process) {
    harness::Rig rig(GetParam());
    for (const Scenario& scenario : scenarios_for(process.size)) {
      Arguments given = arguments_of(scenario, process.rank);
      given.group.communicator = process.communicator;
      const auto call = [&] {
        const auto& [experts, group, x, router, ids, weights, options, experts_options, out] = given;
        if (scenario.routed) return moe_parallel(rig.context(), out->view(), x, router, experts, group, options);
        moe_experts_parallel(rig.context(), out->view(), x, ids, weights, experts, group, experts_options);
      };
      call();
      expect_one_devices_result(scenario, process.rank, *given.out);
      if (scenario.split.tp != 2) continue;
      const harness::Graph graph(rig.context().stream, call, 1);
      given.out->poison();
      graph.launch();
      expect_one_devices_result(scenario, process.rank, *given.out);
    }
  }
};

TEST_P(MoeProcessRanks, TwoAgreeWithOneDevice) {
  in_process_ranks(2, [&](const ProcessRank& process) { agree_with_one_device(process); });
}

TEST_P(MoeProcessRanks, FourAgreeWithOneDevice) {
  in_process_ranks(4, [&](const ProcessRank& process) { agree_with_one_device(process); });
}

INSTANTIATE_TEST_SUITE_P(Gpu, MoeProcessRanks, testing::Values(cuda_device(0)));

TEST(MoeShard, CutsOnBlockEdgesWithTheLargerPartsFirst) {
  const MoeSplit split{.experts = 7, .hidden = 2880, .tp = 4, .ep = 2};
  EXPECT_EQ(moe_shard(split, 0), (MoeShard{0, 4, 0, 736}));
  EXPECT_EQ(moe_shard(split, 2), (MoeShard{0, 4, 1472, 704}));
  EXPECT_EQ(moe_shard(split, 7), (MoeShard{4, 3, 2176, 704}));
  EXPECT_EQ(moe_shard({7, 32, 2}, 1), (MoeShard{0, 0, 0, 32}));
  EXPECT_THAT([&] { moe_shard(split, 8); }, fails_with<InvalidArgument>("no rank 8 of 8"));
  EXPECT_THAT([] { moe_shard({7, 48}, 0); }, fails_with<InvalidArgument>("multiple of 32"));
  EXPECT_THAT([] { moe_shard({7, 32, 0}, 0); }, fails_with<InvalidArgument>("tp is 0"));
}

}  // namespace
}  // namespace ridgeline
