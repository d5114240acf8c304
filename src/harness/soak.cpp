#include "harness/soak.h"

#include <future>
#include <latch>

#include "ridgeline/error.h"
#include "runtime/collections.h"

namespace ridgeline::harness {
namespace {

using workloads::Workload;

constexpr int kCallsTogether = 8;

std::string fault_alone(Rig& rig, Workload& workload) {
  try {
    return rig.check_with_graph(workload, ridgeline_on(workload)).fault;
  } catch (const InvalidArgument& refusal) {
    return refusal.what();
  }
}

// With the library's own scratch, which the streams then take from one pool.
void call_repeatedly(const Workload& workload, Context context, std::latch& start) {
  context.allocator = nullptr;
  start.arrive_and_wait();
  for (int call = 0; call < kCallsTogether; ++call) workload.run(context);
}

std::string fault_together(Workload& workload) {
  const std::string fault = workload.repeatable() ? workload.change_since_check() : workload.check().fault;
  return fault.empty() ? "" : "right alone, but beside other streams " + fault;
}

}  // namespace

Soak::Soak(Device device, Backend backend, int streams) {
  for (int i = 0; i < streams; ++i) rigs_.emplace_back(device, backend);
}

std::vector<std::string> Soak::check(std::span<const workloads::EdgeCase> problems) {
  std::vector<std::string> faults(problems.size());
  std::vector<std::unique_ptr<Workload>> workloads;
  std::vector<std::size_t> right;
  for (std::size_t i = 0; i < problems.size(); ++i) {
    Workload& workload = *workloads.emplace_back(problems[i].make());
    workload.allocate(rigs_.at(i).context().device);
    try {
      faults[i] = fault_alone(rigs_[i], workload);
      if (faults[i].empty()) right.push_back(i);
    } catch (const Unsupported& refusal) {
      // A back end that was forced need not take every problem.
      if (rigs_[i].context().backend == Backend::automatic) faults[i] = refusal.what();
    }
    rigs_[i].free_scratch();
    workload.poison_outputs();
  }

  std::latch start(std::ssize(right));
  std::vector<std::future<void>> threads = transformed(right, [&](std::size_t i) {
    return std::async(std::launch::async, [&, i] { call_repeatedly(*workloads[i], rigs_[i].context(), start); });
  });
  for (std::future<void>& thread : threads) thread.get();
  for (const std::size_t i : right) faults[i] = fault_together(*workloads[i]);
  return faults;
}

}  // namespace ridgeline::harness
