// The exercises of a real card. Each must end before the rig does.
#pragma once

#include <memory>

#include "harness/peers.h"
#include "harness/rig.h"
#include "probe/measure/hardware.h"

namespace ridgeline::probe {

std::unique_ptr<Exercise> matmul_exercise(const Task& task, harness::Rig& rig, harness::Peers& peers);
std::unique_ptr<Exercise> copy_exercise(const Task& task, const harness::Rig& rig);

}  // namespace ridgeline::probe
