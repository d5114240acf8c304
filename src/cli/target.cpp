#include "cli/target.h"

#include "harness/workloads/choices.h"
#include "ridgeline/error.h"
#include "ridgeline/version.h"
#include "runtime/build_commit.h"
#include "runtime/cuda/check.h"
#include "runtime/cuda/device.h"
#include "runtime/support.h"
#include "runtime/text.h"

namespace ridgeline::cli {

Target choose_target(const TargetArguments& arguments) {
  const Backend backend =
      workloads::choose("back end", arguments.backend, kBackends, [](Backend one) { return name_of(one); });
  if (arguments.device.value_or(0) < 0) fail<InvalidArgument>("--device counts cards from 0, got ", *arguments.device);
  if (backend == Backend::cpu) {
    if (arguments.device) fail<InvalidArgument>("--device names a card, so it cannot go with --backend cpu");
    return {cpu_device(), backend, "the cpu back end"};
  }
  if (backend == Backend::automatic && !arguments.device && cuda_device_count() == 0) {
    return {cpu_device(), Backend::cpu,
            concat("the cpu back end, as there is no GPU (", gpu::why_no_cuda_device(), ")")};
  }
  const Device device = cuda_device(arguments.device.value_or(0));
  // Not supported_facts_of, whose context on the card would count as another program's load.
  const DeviceFacts& facts = gpu::facts_of(device);
  check_supported(facts);
  if (!facts.runs(backend)) {
    fail<Unsupported>("the back end ", backend, " does not run on ", facts.name, "; `ridgeline info` shows what does");
  }
  return {device, backend, concat(facts.name, " (", device, "), back end ", backend)};
}

std::string cuda_driver_version() {
  int version = 0;
  gpu::check(cudaDriverGetVersion(&version), "reading the driver's version");
  return cuda_version_text(version);
}

report::Meta meta_of(const Target& target) {
  return {.device = gpu::facts_of(target.device).name,
          .backend = concat(target.backend),
          .utc = report::utc_now(),
          .ridgeline_version = std::string(version()),
          .commit = std::string(build_commit()),
          .cuda_driver = target.device.kind == Device::Kind::cuda ? cuda_driver_version() : ""};
}

}  // namespace ridgeline::cli
