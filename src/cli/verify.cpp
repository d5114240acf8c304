#include "harness/verify.h"

#include <algorithm>
#include <set>

#include "cli/commands.h"
#include "cli/interruption.h"
#include "harness/workloads/choices.h"
#include "report/table.h"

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

// Shows the trials of one plan. Whatever stops them, even a hang that the user interrupts, it can name the last.
class Reporter : public harness::VerifyListener {
 public:
  Reporter(const Plan& plan, Console& console)
      : plan_(plan),
        console_(console),
        interruption_([this] { console_.complain(concat("interrupted at ", trial_)); }) {}

  void starting(std::size_t case_index, const std::string& kernel) override {
    interruption_.hold_during([&] {
      trial_ = concat(plan_.op, ' ', kernel, " on ", plan_.cases[case_index].label);
      console_.progress(concat('[', case_index + 1, '/', plan_.cases.size(), "] ", trial_));
    });
  }

  void failed(const std::string& trace, const std::string& fault) override {
    interruption_.hold_during([&] {
      console_.print(
          concat("FAILED ", trial_, "\n  ", fault, '\n', trace.empty() ? "" : concat("  ran ", trace, '\n')));
    });
  }

 private:
  const Plan& plan_;
  Console& console_;
  std::string trial_ = "the start";
  Interruption interruption_;
};

// Empty if the card failed.
std::optional<std::vector<harness::KernelTally>> run_plan(const Plan& plan, harness::Rig& rig, Console& console) {
  Reporter reporter(plan, console);
  try {
    return harness::verify(rig, plan.kernels, plan.cases, reporter);
  } catch (const OutOfMemory&) {
    throw;
  } catch (const DeviceError& failure) {
    reporter.failed("", concat(failure.what(), "; nothing further was tried"));
    return std::nullopt;
  }
}

std::string outcome_of(const harness::KernelTally& tally) {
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
    const auto tallies = run_plan(plan, rig, console);
    if (!tallies) return Exit::check_failed;
    for (const harness::KernelTally& tally : *tallies) {
      rows.push_back({std::string(plan.op), tally.kernel, concat(tally.ran), outcome_of(tally)});
      failed += tally.ran == 0 || tally.failed > 0 ? 1 : 0;
    }
  }
  console.print(concat('\n', report::aligned(rows, "llrl"), "\nKernels: ", std::ssize(rows) - 1 - failed, " passed, ",
                       failed, " failed.\n"));
  return failed == 0 ? Exit::fine : Exit::check_failed;
}

}  // namespace ridgeline::cli
