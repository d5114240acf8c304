// The wgmma kernel's resources.
#pragma once

#include "kernel/scheduler/static_schedule.h"
#include "ops/moe/sorted/plan.h"
#include "runtime/device_facts.h"

namespace ridgeline::ops::moe::sm90 {

constexpr int kMaxTileRows = 256;
constexpr int kStaticSharedBytes = 23 * 1024;  // the barriers, and the epilogue's buffers
// Few tokens leave the widening of MXFP4 bound by latency. Tiles up to this wide run two blocks to an SM.
constexpr int kNarrowTileRows = 96;

// A stage holds the weights, and then the rows' lines. The widest tile, and so the pipeline, is known only on the
// device.
struct Pipeline {
  int stage_bytes;
  int stages;

  RIDGELINE_HOST_DEVICE static constexpr int rows_at(Encoding encoding) {
    return round_up(weight_bytes_of_a_step(encoding), kSwizzleRows * kLineBytes);
  }

  RIDGELINE_HOST_DEVICE Pipeline(Encoding encoding, int widest_tile, int bytes)
      : stage_bytes(rows_at(encoding) + (widest_tile * kLineBytes)),
        stages(std::min(bytes / stage_bytes, int{kMaxStages})) {}
};

inline int most_tile_rows(const Problem& problem) {
  const bool narrow = is_packed(problem.w1.encoding) && mean_rows_of_an_expert(problem) <= kNarrowTileRows * 3 / 4;
  return narrow ? kNarrowTileRows : kMaxTileRows;
}

inline int blocks_per_sm(Encoding encoding, int tile_rows) {
  return is_packed(encoding) && tile_rows <= kNarrowTileRows ? 2 : 1;
}

inline int pipeline_bytes(int blocks, const DeviceFacts& device) {
  return (device.shared_bytes_per_sm / blocks) - kReservedSharedBytes - kStaticSharedBytes;
}

}  // namespace ridgeline::ops::moe::sm90
