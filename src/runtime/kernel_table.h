// An op's kernels are the rows of a table. The op, the tests, `verify` and `bench` all walk that one table.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ridgeline/context.h"
#include "ridgeline/error.h"
#include "runtime/device_facts.h"
#include "runtime/text.h"

namespace ridgeline {

// Why a kernel should not take a problem; empty if it should.
struct Objection {
  const char* reason = nullptr;
  bool only_slower = false;  // it can run the problem, and does when forced or when no later row can

  explicit operator bool() const { return reason != nullptr; }
};

constexpr Objection cannot(const char* reason) { return {reason, false}; }
constexpr Objection slower(const char* reason) { return {reason, true}; }

template <class Problem>
Objection no_objection(const Problem& /*problem*/, const DeviceFacts& /*device*/) {
  return {};
}

// What a running kernel is given beside its problem.
struct Call {
  const Context& context;
  const DeviceFacts& device;

  // Adds detail, such as the plan, after the kernel's name in the caller's trace.
  template <class... Parts>
  void note(const Parts&... parts) const {
    if (context.trace != nullptr) *context.trace += concat(' ', parts...);
  }
};

struct KernelId {
  std::string name;
  Backend backend;
};

template <class Problem>
struct Kernel {
  KernelId id;
  Objection (*why_not)(const Problem&, const DeviceFacts&);  // asked only on devices that run id.backend
  void (*run)(const Problem&, const Call&);
};

template <class Problem>
using KernelTable = std::vector<Kernel<Problem>>;

inline bool permits(const Context& context, const KernelId& id) {
  return (context.backend == Backend::automatic || context.backend == id.backend) &&
         (context.kernel.empty() || context.kernel == id.name);
}

template <class Problem>
Objection objection_of(const Kernel<Problem>& kernel, const Problem& problem, const DeviceFacts& device) {
  if (!device.runs(kernel.id.backend)) return cannot("its back end does not run on this device");
  return kernel.why_not(problem, device);
}

template <class Problem>
[[noreturn]] void fail_to_choose(std::string_view op, const KernelTable<Problem>& table, const Problem& problem,
                                 const Call& call) {
  std::string objections;
  std::string_view previous;
  for (const auto& kernel : table) {
    if (!permits(call.context, kernel.id)) continue;
    const std::string_view reason = objection_of(kernel, problem, call.device).reason;
    if (reason != previous) objections += concat("\n  ", kernel.id.name, ": ", reason);
    previous = reason;
  }
  if (objections.empty()) {
    fail<Unsupported>(op, ": there is no kernel", call.context.kernel.empty() ? "" : " named ", call.context.kernel,
                      " in the back end ", call.context.backend);
  }
  fail<Unsupported>(op, ": no kernel takes this problem on ", call.device.name, objections);
}

// The first permitted row without an objection, else the first that is only slower. Throws Unsupported with the
// objections if there is neither.
template <class Problem>
const Kernel<Problem>& choose_kernel(std::string_view op, const KernelTable<Problem>& table, const Problem& problem,
                                     const Call& call) {
  const Kernel<Problem>* reluctant = nullptr;
  for (const auto& kernel : table) {
    if (!permits(call.context, kernel.id)) continue;
    const Objection objection = objection_of(kernel, problem, call.device);
    if (!objection) return kernel;
    if (objection.only_slower && reluctant == nullptr) reluctant = &kernel;
  }
  if (reluctant == nullptr) fail_to_choose(op, table, problem, call);
  return *reluctant;
}

template <class Problem>
void run_kernel(const Kernel<Problem>& kernel, const Problem& problem, const Call& call) {
  if (std::string* trace = call.context.trace) *trace += (trace->empty() ? "" : "; ") + kernel.id.name;
  kernel.run(problem, call);
}

}  // namespace ridgeline
