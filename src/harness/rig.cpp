#include "harness/rig.h"

#include <utility>

#include "runtime/text.h"

namespace ridgeline::harness {

Implementation ridgeline_on(const workloads::Workload& workload, std::string kernel) {
  return [&workload, kernel = std::move(kernel)](Context context) {
    context.kernel = kernel;
    workload.run(context);
  };
}

Implementation traced(Implementation implementation, std::string& trace) {
  return [implementation = std::move(implementation), &trace](Context context) {
    trace.clear();
    context.trace = &trace;
    implementation(context);
  };
}

Rig::Rig(Device device, Backend backend)
    : guard_(device),
      stream_(device.kind == Device::Kind::cuda ? make_stream() : OwnedStream(nullptr, cudaStreamDestroy)),
      scratch_(device),
      context_{.device = device, .stream = stream_.get(), .allocator = &scratch_, .backend = backend} {}

workloads::Verdict Rig::check(workloads::Workload& workload, const Implementation& implementation) {
  workload.poison_outputs();
  scratch_.poison();
  implementation(context_);
  workloads::Verdict verdict = workload.check();
  verdict.merge({scratch_.broken_guard()});
  return verdict;
}

workloads::Verdict Rig::check_with_graph(workloads::Workload& workload, const Implementation& implementation) {
  workloads::Verdict verdict = check(workload, implementation);
  if (!verdict.ok() || stream_ == nullptr) return verdict;

  scratch_.poison();
  const Graph graph(stream_.get(), [&] { implementation(context_); }, 2);
  workload.poison_outputs();
  graph.launch();
  std::string fault = workload.change_since_check();
  if (!fault.empty()) {
    const workloads::Verdict replayed = workload.check();
    const bool must_repeat = replayed.ok() && workload.repeatable();
    fault = must_repeat ? concat("the result is within the bound but not repeatable: ", fault) : replayed.fault;
  }
  if (fault.empty()) fault = scratch_.broken_guard();
  if (!fault.empty()) verdict.fault = concat("right when called directly, but in a graph of two calls, ", fault);
  return verdict;
}

std::vector<KernelId> Rig::kernels_in(const ops::OpInfo& table) const {
  std::vector<KernelId> kernels;
  for (const KernelId& kernel : table.kernels) {
    if (gpu::facts_of(context_.device).runs(kernel.backend) && permits(context_, kernel)) kernels.push_back(kernel);
  }
  return kernels;
}

}  // namespace ridgeline::harness
