#include "harness/bench.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstring>
#include <set>

#include "cli/toy_catalog.h"
#include "harness/workloads/selection.h"
#include "probe/fake_nvml.h"
#include "ridgeline/error.h"
#include "support/gpu.h"

namespace ridgeline::harness {
namespace {

using testing::Each;
using testing::HasSubstr;
using workloads::Result;
using workloads::Status;

const SamplingRules kBrief{.longest_warm_up = 0, .longest_warm_up_after_idle = 0, .time_per_variant = 0};

// The inputs and outputs of a case's calls, in order.
std::vector<std::pair<void*, void*>> tensors_used(const workloads::Shape& shape, CacheState cache, Result& result) {
  std::vector<std::pair<void*, void*>> used;
  const cli::ToyCatalog catalog({{"noting", [&](const Context& context, const TensorView& out, const TensorView& x) {
                                    used.emplace_back(x.data(), out.data());
                                    if (used.size() == 1) workloads::double_elements(context, out, x);
                                    EXPECT_EQ(
                                        workloads::element(x, 1, 1),
                                        workloads::element({used[0].first, x.dtype(), x.shape(), x.strides()}, 1, 1));
                                  }}});
  result = Bench(catalog.get(), {.device = cpu_device(), .cache = cache, .rules = kBrief})
               .measure({"toy", "double", shape, "fp32"})[0];
  return used;
}

TEST(Rotation, GivesEachCallOfASampleItsOwnEqualInputsAndOutputs) {
  Result result;
  const auto used = tensors_used({4, 5}, CacheState::rotating, result);
  EXPECT_EQ(result.cache, "rotating");
  std::set<void*> tensors;
  for (const auto& [x, out] : std::span(used).last(result.timing.calls_per_sample)) tensors.insert({x, out});
  EXPECT_EQ(std::ssize(tensors), 2 * result.timing.calls_per_sample);

  const auto warm = tensors_used({4, 5}, CacheState::warm, result);
  EXPECT_THAT(warm, Each(warm.front()));
}

TEST(Rotation, UsesNoCopyTwiceInASampleUnlessThereIsAWholePool) {
  const auto copies_used = [](const double share_of_pool) {
    std::vector<int> copies;
    const Rotation rotation{3, share_of_pool * static_cast<double>(pool_bytes(cpu_device())),
                            [&](int copy) { copies.push_back(copy); }};
    const auto stopwatch =
        make_stopwatch(cpu_device(), nullptr, {Launch::plain, CacheState::rotating, rotation}, {[] {}});
    stopwatch->set_calls(0, 5);
    stopwatch->sample(std::vector<std::size_t>(1));
    return copies;
  };
  EXPECT_THAT(copies_used(0.3), testing::ElementsAre(0, 1, 2));
  EXPECT_THAT(copies_used(0.4), testing::ElementsAre(0, 1, 2, 0, 1));
}

// Each op's copies hold all that it reads, weights and saved results included.
void expect_copies_to_agree(Device device) {
  const workloads::Catalog& catalog = workloads::standard_catalog();
  const Rig rig(device);
  for (const char* op : {"matmul_train", "rms_norm_train", "attention_backward", "attention_decode", "moe_layer"}) {
    const auto workload = catalog.make(workloads::select_cases(catalog, {.names = {op}, .on_cpu = true}).front());
    workload->allocate(device);
    ASSERT_EQ(workload->replicate(4), 4);
    workload->select_copy(3);
    workload->run(rig.context());
    const workloads::GuardedTensor& out = *workload->output_tensors().front();
    const auto first_bytes = [&] {
      std::array<std::byte, 16> bytes{};
      workloads::synchronize(device);
      if (device.kind == Device::Kind::cpu) std::memcpy(bytes.data(), out.view().data(), bytes.size());
      if (device.kind == Device::Kind::cuda)
        cudaMemcpy(bytes.data(), out.view().data(), bytes.size(), cudaMemcpyDefault);
      return bytes;
    };
    const auto of_copy = first_bytes();
    workload->select_copy(0);
    EXPECT_THAT(first_bytes(), Each(workloads::kPoison)) << op;
    workload->run(rig.context());
    EXPECT_EQ(first_bytes(), of_copy) << op;
    EXPECT_EQ(workload->check().fault, "") << op;
  }
}

TEST(Rotation, CopiesGiveTheSameResults) { expect_copies_to_agree(cpu_device()); }

TEST(GpuRotation, CopiesGiveTheSameResults) {
  RIDGELINE_SKIP_WITHOUT_GPU();
  expect_copies_to_agree(cuda_device(0));
}

// A peer whose knob makes it wrong, absent or right.
class TunablePeer : public VariantSource {
 public:
  explicit TunablePeer(std::vector<std::string> settings) : settings_(std::move(settings)) {}

  std::vector<std::string> prepare(const workloads::Catalog&, std::span<const workloads::Case>, Device) override {
    return {};
  }
  std::map<std::string, std::string> versions() const override { return {}; }

  std::vector<Variant> variants_for(const workloads::Case&, workloads::Workload& workload, int,
                                    const Context&) override {
    const auto run = [this, &workload](const Context& context) {
      if (settings_[chosen_] == "absent") throw Unsupported("it is absent");
      if (settings_[chosen_] == "right") workload.run(context);
    };
    return {{.name = "peer", .run = run, .knobs = {{settings_, [this](std::size_t one) { chosen_ = one; }}}}};
  }

 private:
  std::vector<std::string> settings_;
  std::size_t chosen_ = 0;
};

TEST(Tuning, TakesOnlyASettingThatIsRight) {
  const cli::ToyCatalog catalog({{"right", workloads::double_elements}});
  const auto tuned = [&](std::vector<std::string> settings) {
    TunablePeer peer(std::move(settings));
    return Bench(catalog.get(), {.device = cpu_device(), .rules = kBrief, .variant_source = &peer})
        .measure({"toy", "double", {64, 64}, "fp32"})[0];
  };
  for (const Result& result :
       {tuned({"right", "wrong", "absent"}), tuned({"absent", "wrong", "right"}), tuned({"wrong", "right"})}) {
    EXPECT_EQ(result.status, Status::ok);
    EXPECT_THAT(result.kernel, testing::EndsWith("right"));
  }
  EXPECT_EQ(tuned({"wrong", "absent"}).status, Status::wrong);
  EXPECT_EQ(tuned({"absent", "absent"}).status, Status::skipped);
}

TEST(BenchTelemetry, RecordsTheClockAndPowerAndFindsThrottling) {
  const cli::ToyCatalog catalog({{"right", workloads::double_elements}});
  nvml::Fake fake;
  fake.cards["0"].sm_mhz = 1400;
  const probe::Card card{.pci_bus_id = "0", .top_sm_mhz = 1980};
  Telemetry telemetry(card, fake.library());
  Bench bench(catalog.get(), {.device = cpu_device(), .rules = kBrief, .telemetry = &telemetry, .card = card});
  const workloads::CardState state = bench.measure({"toy", "double", {4, 5}, "fp32"})[0].timing.card;
  EXPECT_EQ(state.sm_mhz, 1400);
  EXPECT_EQ(state.power_w, 330);
  EXPECT_EQ(bench.throttling(), "");

  fake.cards["0"].sm_mhz = 345;
  bench.measure({"toy", "double", {4, 5}, "fp32"});
  EXPECT_THAT(bench.throttling(), HasSubstr("345 MHz"));
}

}  // namespace
}  // namespace ridgeline::harness
