// The mixture-of-experts layer over the ranks of an NCCL communicator, by tensor parallelism, expert parallelism or
// both.
#pragma once

#include <cstdint>
#include <optional>

#include "ridgeline/moe.h"

struct ncclComm;  // ncclComm_t points to this

namespace ridgeline {

// The whole layer's sizes, and how many ways each is cut. There are tp * ep ranks.
struct MoeSplit {
  std::int64_t experts;
  std::int64_t hidden;
  std::int64_t tp = 1;  // parts of each expert's hidden values
  std::int64_t ep = 1;  // parts of the experts
};

// What one rank holds: of these experts, the gate and linear rows of w1 and b1 and the columns of w2 that belong to
// these hidden values. A rank that is left with nothing holds no experts, of 32 hidden values.
struct MoeShard {
  std::int64_t first_expert;
  std::int64_t experts;
  std::int64_t first_hidden;
  std::int64_t hidden;

  bool operator==(const MoeShard&) const = default;
};

// Part rank / tp of the experts and part rank % tp of the hidden values, which are cut between blocks of 32. Where the
// parts cannot be equal, the first are the larger.
MoeShard moe_shard(const MoeSplit& split, std::int64_t rank);

// Every rank makes every call, with the same options and dtypes, and outside any ncclGroupStart. By default ranks hold
// equally many tokens of their own. They do not compare their counts, which would mean waiting for the device.
struct MoeGroup {
  ncclComm* communicator;  // of the context's device
  MoeSplit split;
  std::optional<std::int64_t> max_tokens = {};  // each rank holds up to this many
  bool replicated = false;                      // all ranks hold the same tokens
};

// As moe() and moe_experts(), for this rank's tokens and with its shard as `experts`. The router and the ids know all
// the experts. b2 is added once, whichever ranks pass it, and first_expert must be left at zero. Each rank rounds its
// partial sum to out's dtype.
void moe_parallel(const Context& context, const TensorView& out, const TensorView& x, const TensorView& router_weight,
                  const Experts& experts, const MoeGroup& group, const MoeOptions& options = {});
void moe_experts_parallel(const Context& context, const TensorView& out, const TensorView& x, const TensorView& ids,
                          const TensorView& weights, const Experts& experts, const MoeGroup& group,
                          const MoeExpertsOptions& options = {});

}  // namespace ridgeline
