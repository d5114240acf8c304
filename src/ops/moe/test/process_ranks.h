// Real NCCL ranks, as processes that share card 0.
#pragma once

#include <functional>

struct ncclComm;

namespace ridgeline {

struct ProcessRank {
  ncclComm* communicator;
  int rank;
  int size;
};

// Runs the current test again in `size` new processes, in each of which this calls `body`. The test fails if any of
// them does, and skips without NCCL.
void in_process_ranks(int size, const std::function<void(const ProcessRank&)>& body);

}  // namespace ridgeline
