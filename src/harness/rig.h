#pragma once

#include <functional>
#include <string>
#include <vector>

#include "harness/guarded_scratch.h"
#include "harness/stream.h"
#include "harness/workloads/workload.h"
#include "ops/registry.h"
#include "runtime/cuda/device.h"

namespace ridgeline::harness {

// Any code that writes a workload's outputs, on the context's stream.
using Implementation = std::function<void(const Context&)>;

// Ridgeline on the workload, with one kernel forced unless the name is empty.
Implementation ridgeline_on(const workloads::Workload& workload, std::string kernel = {});

// The same, but each call rewrites `trace` with the kernels that it ran.
Implementation traced(Implementation implementation, std::string& trace);

// A stream and guarded scratch on one device, and the checks that are made with them. The device is current while the
// rig lives. Workloads must be allocated on it, and whatever an implementation throws passes through.
class Rig {
 public:
  explicit Rig(Device device, Backend backend = Backend::automatic);

  const Context& context() const { return context_; }

  // Poisons the outputs and scratch, calls the implementation once, and checks the workload and the scratch's guards.
  workloads::Verdict check(workloads::Workload& workload, const Implementation& implementation);

  // As check(); then, on a card, a graph of two calls must give the very same bits. The second call starts while the
  // first ends, and finds its leftovers in the scratch.
  workloads::Verdict check_with_graph(workloads::Workload& workload, const Implementation& implementation);

  // The kernels of a table that the device runs and the back end permits.
  std::vector<KernelId> kernels_in(const ops::OpInfo& table) const;

  // For a framework whose allocator may go back to any stream that it has seen, as torch's does to unmap a segment.
  void never_destroy_stream() {
    stream_.get_deleter() = [](cudaStream_t /*stream*/) { return cudaSuccess; };
  }

  void free_scratch() { scratch_.free_all(); }

 private:
  gpu::DeviceGuard guard_;
  OwnedStream stream_;
  GuardedScratch scratch_;
  Context context_;
};

}  // namespace ridgeline::harness
