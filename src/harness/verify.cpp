#include "harness/verify.h"

#include "ridgeline/error.h"

namespace ridgeline::harness {
namespace {

void try_kernel(Rig& rig, workloads::Workload& workload, KernelTally& tally, VerifyListener& listener) {
  std::string trace;
  std::string fault;
  try {
    fault = rig.check_with_graph(workload, traced(ridgeline_on(workload, tally.kernel), trace)).fault;
  } catch (const Unsupported&) {
    return;
  } catch (const InvalidArgument& refusal) {
    fault = refusal.what();
  }
  if (!trace.empty() || !fault.empty()) ++tally.ran;
  if (fault.empty()) return;
  ++tally.failed;
  listener.failed(trace, fault);
}

}  // namespace

std::vector<KernelTally> verify(Rig& rig, std::span<const KernelId> kernels, std::span<const workloads::EdgeCase> cases,
                                VerifyListener& listener) {
  std::vector<KernelTally> tallies;
  for (const KernelId& kernel : kernels) tallies.push_back({kernel.name});
  for (std::size_t index = 0; index < cases.size(); ++index) {
    const std::unique_ptr<workloads::Workload> workload = cases[index].make();
    workload->allocate(rig.context().device, workloads::Coverage::every_row);
    for (KernelTally& tally : tallies) {
      listener.starting(index, tally.kernel);
      try_kernel(rig, *workload, tally, listener);
    }
  }
  return tallies;
}

}  // namespace ridgeline::harness
