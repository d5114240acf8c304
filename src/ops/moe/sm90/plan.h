// The sizes that follow from a problem's shapes. The routing is known only on the device.
#pragma once

#include "core/device_facts.h"
#include "ops/moe/sm90/schedule.h"

namespace ridgeline::ops::moe::sm90 {

constexpr int kMaxStages = 16;
constexpr int kStaticSharedBytes = 23 * 1024;  // the barriers, and the epilogue's buffers
// Few tokens leave the widening of MXFP4 bound by latency. Tiles up to this wide run two blocks to an SM.
constexpr int kNarrowTileRows = 96;

RIDGELINE_HOST_DEVICE constexpr bool is_packed(Encoding encoding) {
  return encoding == Encoding::mxfp4_to_e5m2 || encoding == Encoding::mxfp4_to_bf16;
}

RIDGELINE_HOST_DEVICE constexpr bool multiplies_fp8(Encoding encoding) {
  return encoding == Encoding::e4m3 || encoding == Encoding::mxfp4_to_e5m2;
}

RIDGELINE_HOST_DEVICE constexpr int weight_bytes_of_a_step(Encoding encoding) {
  if (encoding == Encoding::mxfp4_to_e5m2) return StepLayout<ToE5m2>::kBytes;
  return encoding == Encoding::mxfp4_to_bf16 ? StepLayout<ToBf16>::kBytes : 2 * kTilePairs * kLineBytes;
}

// A stage holds the weights, and then the rows' lines. The widest tile, and so the ring, is known only on the device.
struct Ring {
  int stage_bytes;
  int stages;

  RIDGELINE_HOST_DEVICE static constexpr int rows_at(Encoding encoding) {
    return round_up(weight_bytes_of_a_step(encoding), kSwizzleRows * kLineBytes);
  }

  RIDGELINE_HOST_DEVICE Ring(Encoding encoding, int widest_tile, int bytes)
      : stage_bytes(rows_at(encoding) + (widest_tile * kLineBytes)),
        stages(std::min(bytes / stage_bytes, int{kMaxStages})) {}
};

struct Plan {
  int tile_rows;  // at most
  int rows;       // at most, with each expert's padding
  int tiles;      // likewise
  // For fp8 hidden values, if the limit bounds them closely enough. Otherwise zero, and each row gets its own.
  float hidden_scale;

  int blocks_per_sm(Encoding encoding) const { return is_packed(encoding) && tile_rows <= kNarrowTileRows ? 2 : 1; }
  int ring_bytes(Encoding encoding, const DeviceFacts& device) const;
};

Plan plan_for(const Problem& problem);

}  // namespace ridgeline::ops::moe::sm90
