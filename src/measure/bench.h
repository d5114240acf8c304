#pragma once

#include <memory>
#include <vector>

#include "measure/lineup.h"
#include "measure/peers.h"
#include "measure/rig.h"
#include "measure/sampler.h"
#include "measure/stopwatch.h"
#include "workloads/catalog.h"
#include "workloads/result.h"

namespace ridgeline::measure {

struct BenchSettings {
  Device device;
  Backend backend = Backend::automatic;
  TimingMode timing = TimingMode::graph;
  CacheState cache = CacheState::warm;
  bool all_kernels = false;
  bool no_peers = false;
  SamplingRules rules = {};
  Lineup* lineup = nullptr;
};

// Checks each variant of a case, then times those that are right.
class Bench {
 public:
  Bench(const workloads::Catalog& catalog, const BenchSettings& settings);

  // Ridgeline's own choice comes first. A case that the free memory cannot hold is skipped.
  std::vector<workloads::Result> measure(const workloads::Case& which);

  std::map<std::string, std::string> peer_versions() const {
    return settings_.lineup != nullptr ? settings_.lineup->versions() : peers_.versions();
  }

 private:
  std::vector<Variant> variants_for(const workloads::Case& which, const workloads::Workload& workload);
  void check(workloads::Workload& workload, const Variant& variant, workloads::Result& result);
  std::vector<workloads::Result> check_and_time(workloads::Workload& workload, const workloads::Result& blank);

  const workloads::Catalog& catalog_;
  BenchSettings settings_;
  Rig rig_;
  Peers peers_;
  Sampler sampler_;
  std::unique_ptr<workloads::Workload> workload_;  // the last, whose weights the next may want
};

}  // namespace ridgeline::measure
