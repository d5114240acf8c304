
#include <algorithm>
#include <set>

#include "cli/commands.h"
#include "cli/interruption.h"
#include "harness/rig.h"
#include "harness/workloads/choices.h"
#include "report/table.h"
#include "runtime/collections.h"

namespace ridgeline::cli {
namespace {

using workloads::Catalog;

// What is to be tried of one table.
struct Plan {
  std::string_view op;
  std::vector<KernelId> kernels;
  std::vector<workloads::EdgeCase> cases = {};
};

std::vector<Plan> plans_for(const VerifyArguments& arguments, const Catalog& catalog, const harness::Rig& rig) {
  const auto is_chosen = [](const std::vector<std::string>& chosen, std::string_view name) {
    return chosen.empty() || std::ranges::find(chosen, name) != chosen.end();
  };
  for (const std::string& op : arguments.ops) catalog.table(op);
  std::vector<Plan> plans;
  std::set<std::string> available;
  for (const ops::OpInfo& table : catalog.tables) {
    if (!is_chosen(arguments.ops, table.name)) continue;
    Plan plan{table.name, rig.kernels_in(table)};
    for (const KernelId& kernel : plan.kernels) available.insert(kernel.name);
    std::erase_if(plan.kernels, [&](const KernelId& kernel) { return !is_chosen(arguments.kernels, kernel.name); });
    const auto edges = std::ranges::find(catalog.edge_cases, table.name, &workloads::EdgeCases::table);
    if (edges != catalog.edge_cases.end()) plan.cases = edges->list(arguments.quick);
    if (!plan.kernels.empty()) plans.push_back(std::move(plan));
  }
  for (const std::string& kernel : arguments.kernels)
    workloads::choose("usable kernel", kernel, available, std::identity{});
  return plans;
}

struct KernelTally {
  std::string kernel;
  int ran = 0;  // cases that reached the kernel; an empty output never does
  int failed = 0;
};

// Runs the trials of one plan, each of which is one kernel on one case. Whatever stops them, even a hang that the user
// interrupts, it can name the last.
class Trials {
 public:
  Trials(harness::Rig& rig, Console& console)
      : rig_(rig), console_(console), interruption_([this] { console_.complain(concat("interrupted at ", trial_)); }) {}

  // Forces each kernel on each case that it takes. A case's inputs and reference are made once, for all kernels.
  // Empty if the card failed, since it is of no more use after most faults.
  std::optional<std::vector<KernelTally>> run(const Plan& plan) {
    auto tallies = transformed(plan.kernels, [](const KernelId& kernel) { return KernelTally{kernel.name}; });
    try {
      for (std::size_t index = 0; index < plan.cases.size(); ++index) {
        const std::unique_ptr<workloads::Workload> workload = plan.cases[index].make();
        workload->allocate(rig_.context().device, workloads::Coverage::every_row);
        for (KernelTally& tally : tallies) {
          interruption_.hold_during([&] {
            trial_ = concat(plan.op, ' ', tally.kernel, " on ", plan.cases[index].label);
            console_.progress(concat('[', index + 1, '/', plan.cases.size(), "] ", trial_));
          });
          try_kernel(*workload, tally);
        }
      }
    } catch (const OutOfMemory&) {
      throw;
    } catch (const DeviceError& failure) {
      show_failure("", concat(failure.what(), "; nothing further was tried"));
      return std::nullopt;
    }
    return tallies;
  }

 private:
  void try_kernel(workloads::Workload& workload, KernelTally& tally) {
    std::string trace;
    std::string fault;
    try {
      fault =
          rig_.check_with_graph(workload, harness::traced(harness::ridgeline_on(workload, tally.kernel), trace)).fault;
    } catch (const Unsupported&) {
      return;
    } catch (const InvalidArgument& refusal) {
      fault = refusal.what();
    }
    if (!trace.empty() || !fault.empty()) ++tally.ran;
    if (fault.empty()) return;
    ++tally.failed;
    show_failure(trace, fault);
  }

  void show_failure(const std::string& trace, const std::string& fault) {
    const std::string ran = trace.empty() ? "" : concat("  ran ", trace, '\n');
    interruption_.hold_during([&] { console_.print(concat("FAILED ", trial_, "\n  ", fault, '\n', ran)); });
  }

  harness::Rig& rig_;
  Console& console_;
  std::string trial_ = "the start";
  Interruption interruption_;
};

std::string outcome_of(const KernelTally& tally) {
  if (tally.ran == 0) return "FAILED: no case ran it";
  return tally.failed == 0 ? "ok" : concat("FAILED ", tally.failed);
}

}  // namespace

Exit run_verify(const VerifyArguments& arguments, const Catalog& catalog, Console& console) {
  const Target target = choose_target(arguments.target);
  harness::Rig rig(target.device, target.backend);
  const std::vector<Plan> plans = plans_for(arguments, catalog, rig);
  if (plans.empty()) fail<Unsupported>("no kernel of these ops runs on ", target.description);
  console.print(concat("Verifying on ", target.description, ".\n"));

  std::vector<report::Cells> rows{{"op", "kernel", "cases", "result"}};
  int failed = 0;
  for (const Plan& plan : plans) {
    const auto tallies = Trials(rig, console).run(plan);
    if (!tallies) return Exit::check_failed;
    for (const KernelTally& tally : *tallies) {
      rows.push_back({std::string(plan.op), tally.kernel, concat(tally.ran), outcome_of(tally)});
      failed += tally.ran == 0 || tally.failed > 0 ? 1 : 0;
    }
  }
  console.print(concat('\n', report::aligned(rows, "llrl"), "\nKernels: ", std::ssize(rows) - 1 - failed, " passed, ",
                       failed, " failed.\n"));
  return failed == 0 ? Exit::fine : Exit::check_failed;
}

}  // namespace ridgeline::cli
