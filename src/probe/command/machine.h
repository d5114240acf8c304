#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "cli/commands.h"
#include "harness/telemetry/telemetry.h"
#include "probe/measure/hardware.h"

namespace ridgeline::cli {

// The host that `probe` runs on. Tests describe hosts of their own.
struct Machine {
  std::string name;
  int card_count = 0;
  std::string why_no_card = {};
  std::string cuda_driver = {};
  std::function<std::unique_ptr<probe::Hardware>(int index)> card = {};
  harness::nvml::Library nvml = {};
  std::vector<std::string> program = {};  // starts another ridgeline here
};

Exit run_probe(const ProbeArguments& arguments, const Machine& machine, Console& console);

}  // namespace ridgeline::cli
