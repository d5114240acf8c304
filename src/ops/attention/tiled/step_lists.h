// Under a mask tensor, a work tile takes only the steps that are listed for it. The mask hides the others whole.
#pragma once

#include "ops/attention/problem.h"
#include "runtime/cuda/scratch.h"

namespace ridgeline::ops::attention {

struct alignas(8) ListedStep {
  int index;                // among all the steps that the work tile could take, from its sequence's start
  unsigned turn : 31;       // in a backward pass: how many work tiles with earlier keys have these queries too
  unsigned reads_mask : 1;  // if not, the mask changes none of its scores
};

// A list starts with an entry whose index counts the rest. Those ascend.
struct StepLists {
  ListedStep* entries = nullptr;  // null without a mask
  int batch_stride = 0;
  int head_stride = 0;
  int tile_stride = 0;

  RIDGELINE_HOST_DEVICE bool present() const { return entries != nullptr; }

  // Where the steps of a tile start. A backward pass gives its KV head.
  RIDGELINE_HOST_DEVICE int first(int sequence, int head, int tile) const {
    return (sequence * batch_stride) + (head * head_stride) + (tile * tile_stride) + 1;
  }
  RIDGELINE_HOST_DEVICE int count(int first_entry) const { return entries[first_entry - 1].index; }
  RIDGELINE_HOST_DEVICE ListedStep at(int first_entry, int step) const {
    return present() ? entries[first_entry + step] : ListedStep{step, 0, 0};
  }
};

// The mask in tiles of that many queries and keys. A forward pass has a list for each tile of queries, which is never
// empty. A backward pass has one for each tile of keys, with an entry for each head of a group.
struct MaskTiling {
  int queries;
  int keys;
  bool backward;

  bool fits_32_bits(const Problem& problem) const;  // the lists' entries, and the strides within a matrix
};

// Queues the kernels that make the lists, which last as long as this. It does nothing without a mask.
class ListedSteps {
 public:
  ListedSteps(const Problem& problem, const MaskTiling& tile, const Context& context);

  const StepLists& lists() const { return lists_; }

 private:
  StepLists lists_;
  gpu::Scratch scratch_;
};

}  // namespace ridgeline::ops::attention
