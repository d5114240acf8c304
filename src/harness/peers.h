#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "harness/peer_choice.h"
#include "harness/rig.h"

namespace ridgeline::harness {

// Something that a peer's user could tune. The benchmark gives it the fastest setting whose result is right.
struct Knob {
  std::vector<std::string> settings;  // the first holds until another is set
  std::function<void(std::size_t setting)> set;
};

// One way to do a case, to be timed beside the others. The one named workloads::kCopyVariant is not checked.
struct Variant {
  std::string name;
  Implementation run = {};
  std::string why_skipped = {};  // if it cannot run
  Implementation timed = {};     // if not `run` itself, which must then also copy its results to the workload
  std::function<double()> peak_bytes = {};  // asked after `run`
  std::vector<Knob> knobs = {};
  bool may_refuse_capture = false;  // and is then skipped
  // If only part of a call counts, this makes one and gives that part's microseconds. All of a case's have it, or none.
  std::function<double()> own_time = {};

  const Implementation& call_to_time() const { return timed ? timed : run; }
};

class CublasLt;

// What Ridgeline is measured against. A peer's library is loaded when a workload first needs it.
class Peers {
 public:
  explicit Peers(Device device) : device_(device) {}

  // For an allocated workload, which they must not outlive.
  std::vector<Variant> variants_for(const workloads::Workload& workload, const PeerChoice& chosen = {});
  // That those variants may have.
  static std::vector<std::string> names();

  // Of the libraries loaded so far, by variant.
  std::map<std::string, std::string> versions() const;

 private:
  Device device_;
  std::shared_ptr<CublasLt> cublaslt_;
};

}  // namespace ridgeline::harness
