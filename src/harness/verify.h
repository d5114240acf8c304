#pragma once

#include <span>
#include <string>
#include <vector>

#include "harness/rig.h"
#include "harness/workloads/catalog.h"

namespace ridgeline::harness {

struct KernelTally {
  std::string kernel;
  int ran = 0;  // cases that reached the kernel; an empty output never does
  int failed = 0;
};

// Hears of each trial, which is one kernel on one case, as it happens.
class VerifyListener {
 public:
  virtual ~VerifyListener() = default;
  virtual void starting(std::size_t case_index, const std::string& kernel) = 0;
  virtual void failed(const std::string& trace, const std::string& fault) = 0;
};

// Forces each kernel on each case that it takes. A case's inputs and reference are made once, for all kernels.
// A DeviceError passes through, since the card is of no more use after most of them.
std::vector<KernelTally> verify(Rig& rig, std::span<const KernelId> kernels, std::span<const workloads::EdgeCase> cases,
                                VerifyListener& listener);

}  // namespace ridgeline::harness
