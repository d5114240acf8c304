#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "measure/cublaslt.h"
#include "measure/rig.h"

namespace ridgeline::measure {

// One way to do a case, to be timed beside the others. The one named workloads::kCopyVariant is not checked.
struct Variant {
  std::string name;
  Implementation run = {};
  std::string why_skipped = {};  // if it cannot run
  Implementation timed = {};     // if not `run` itself, which must then also copy its results to the workload
  std::function<double()> peak_bytes = {};  // asked after `run`
};

// What Ridgeline is measured against. A peer's library is loaded when a workload first needs it.
class Peers {
 public:
  explicit Peers(Device device) : device_(device) {}

  // For an allocated workload, which they must not outlive.
  std::vector<Variant> variants_for(const workloads::Workload& workload);

  // Of the libraries loaded so far, by variant.
  std::map<std::string, std::string> versions() const;

 private:
  Variant cublaslt_for(const workloads::MatmulWorkload& workload);

  Device device_;
  std::optional<CublasLt> cublaslt_;
};

}  // namespace ridgeline::measure
