#pragma once

#include <memory>
#include <vector>

#include "harness/peer_choice.h"
#include "harness/peers.h"
#include "harness/rig.h"
#include "harness/sampler.h"
#include "harness/stopwatch.h"
#include "harness/variant_source.h"
#include "harness/workloads/catalog.h"
#include "harness/workloads/result.h"

namespace ridgeline::harness {

struct BenchSettings {
  Device device;
  Backend backend = Backend::automatic;
  TimingMode timing = TimingMode::graph;
  CacheState cache = CacheState::rotating;
  bool in_graphs = true;  // whether the cases can be captured
  bool all_kernels = false;
  PeerChoice peers = {};
  SamplingRules rules = {};
  VariantSource* variant_source = nullptr;
  Telemetry* telemetry = nullptr;
  probe::Card card = {};  // as the telemetry describes it

  // Opens the device's telemetry in `holder`, which must outlive the benchmark.
  Telemetry& watch_card(std::optional<Telemetry>& holder);

  // Where there are no graphs, the modes that need them become `events`.
  TimingMode actual_timing() const;
  Launch launch() const;
};

// Checks each variant of a case, then times those that are right.
class Bench {
 public:
  Bench(const workloads::Catalog& catalog, const BenchSettings& settings);

  // Ridgeline's own choice comes first. A case that the free memory cannot hold is skipped.
  std::vector<workloads::Result> measure(const workloads::Case& which);

  std::map<std::string, std::string> peer_versions() const;

  // Why the card was first found to be throttled; empty if it never was.
  const std::string& throttling() const { return throttling_; }

 private:
  std::vector<Variant> variants_for(const workloads::Case& which);
  void check(const Variant& variant, workloads::Result& result);
  bool try_capture(const Variant& variant, workloads::Result& result);
  void tune(const Variant& variant, const Knob& knob, workloads::Result& result);
  std::vector<workloads::Result> check_and_time(const workloads::Result& blank);

  using Calls = std::vector<std::function<void()>>;
  template <class Use>
  auto with_stopwatch(Calls calls, Use use);

  const workloads::Catalog& catalog_;
  BenchSettings settings_;
  Rig rig_;
  Peers peers_;
  Sampler sampler_;
  std::unique_ptr<workloads::Workload> workload_;  // the last, whose weights the next may want
  int copies_ = 1;
  std::string throttling_;
};

}  // namespace ridgeline::harness
