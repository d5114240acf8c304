#include <iomanip>

#include "cli/commands.h"
#include "harness/workloads/choices.h"
#include "report/table.h"
#include "ridgeline/version.h"
#include "runtime/build_commit.h"
#include "runtime/cuda/device.h"
#include "runtime/support.h"

namespace ridgeline::cli {
namespace {

std::string backends_of(const DeviceFacts& facts) {
  std::vector<Backend> backends;
  for (const Backend backend : kBackends) {
    if (backend != Backend::automatic && facts.runs(backend)) backends.push_back(backend);
  }
  return backends.empty() ? "none: it needs compute capability 8.0" : workloads::list_of(backends);
}

std::string describe(const DeviceFacts& facts) {
  std::string memory =
      concat(std::fixed, std::setprecision(1), static_cast<double>(facts.memory_bytes) / 0x1p30, " GiB of memory");
  if (facts.kind == Device::Kind::cpu) return memory;
  return concat(facts.name, ", compute capability ", capability_text(facts.compute_capability), ", ", facts.sm_count,
                " SMs, ", facts.l2_bytes >> 20, " MiB L2, ", memory);
}

std::string describe(const ops::OpInfo& op, const std::vector<Device>& devices) {
  std::vector<report::Cells> rows{{"  kernel", "back end", "runs on"}};
  for (const KernelId& kernel : op.kernels) {
    std::vector<Device> able = devices;
    std::erase_if(able, [&](Device device) { return !gpu::facts_of(device).runs(kernel.backend); });
    rows.push_back(
        {concat("  ", kernel.name), concat(kernel.backend), able.empty() ? "nothing here" : workloads::list_of(able)});
  }
  return concat('\n', op.name, ": ", op.dtypes, '\n', report::aligned(rows, "lll"));
}

}  // namespace

Exit run_info(const workloads::Catalog& catalog, Console& console) {
  console.print(concat("ridgeline ", version(), ", commit ", build_commit(), '\n',
                       cuda_device_count() == 0 ? concat("There is no GPU: ", gpu::why_no_cuda_device())
                                                : concat("The driver supports CUDA ", cuda_driver_version()),
                       ".\n\n"));
  std::vector<Device> devices{cpu_device()};
  for (int index = 0; index < cuda_device_count(); ++index) devices.push_back(cuda_device(index));
  std::vector<report::Cells> rows{{"device", "back ends", "details"}};
  for (const Device device : devices) {
    rows.push_back({name_of(device), backends_of(gpu::facts_of(device)), describe(gpu::facts_of(device))});
  }
  console.print(report::aligned(rows, "lll"));
  for (const ops::OpInfo& op : catalog.tables) console.print(describe(op, devices));
  return Exit::fine;
}

}  // namespace ridgeline::cli
