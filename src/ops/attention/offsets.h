// What surrounds any kernel for packed sequences: checking their offsets and pages, and writing the rows that none of
// them has.
#pragma once

#include <array>

#include "ops/attention/problem.h"
#include "runtime/cuda/scratch.h"

namespace ridgeline::ops::attention {

enum Side : std::uint8_t { kQueries, kKeys, kSides };

// An output, and what it holds in the rows of no sequence.
struct SpareRows {
  Heads tensor = {};
  Extents extents = {};
  Side side = kQueries;
  float value = 0;
};

using SpareOutputs = std::array<SpareRows, 3>;

// Points the sequences at a dense copy of their offsets, which lasts as long as this. Where a card finds a fault, the
// copy holds only empty sequences, and the outputs NaN. Does nothing unless the sequences are packed.
class CheckedOffsets {
 public:
  CheckedOffsets(const Operands& operands, const SpareOutputs& outputs, Sequences& sequences, const Context& context);

 private:
  gpu::Scratch scratch_;
};

// Follows the kernel, which reads no page that does not exist. It fills the results of such a sequence with NaN.
void spoil_sequences_without_pages(const Problem& problem, const Context& context);

}  // namespace ridgeline::ops::attention
