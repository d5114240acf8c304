// Chooses how the wgmma kernel runs a problem. Pure host code.
#pragma once

#include <cstdint>
#include <optional>
#include <ostream>
#include <vector>

#include "kernel/scheduler/static_schedule.h"
#include "ops/matmul/problem.h"
#include "ops/matmul/sm90/tiles.h"
#include "runtime/device_facts.h"

namespace ridgeline::ops::matmul::sm90 {

// How an operand lies in memory, after any repacking.
struct Lines {
  bool k_major = true;
  int alignment = kLineBytes;  // of their starts, up to this

  bool operator==(const Lines&) const = default;
};

// All that a plan depends on.
struct Shape {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t steps = 0;  // lines of k
  Batch batch = {1, 1};
  Lines a = {};
  Lines b = {};
  bool promotes = false;         // exact fp8
  bool extra_precision = false;  // tf32 or int8
  bool four_byte_out = false;
  bool stored_by_threads = false;  // a 16-bit output that TMA cannot address
  bool stored_across = false;      // along its longer stride
  int missing_bytes = 0;           // of the last step
  std::int64_t copied_bytes = 0;   // by repacking
  bool may_split = true;
  bool adds = false;    // to the output
  bool sliced = false;  // see sliced.h

  bool operator==(const Shape&) const = default;

  bool may_overlap() const { return !adds && !sliced; }  // its tiles
  double bytes_of(std::int64_t rows) const {
    return static_cast<double>(rows * batch.count()) * static_cast<double>(steps) * kLineBytes;
  }
  double outputs() const { return static_cast<double>(m * n) * static_cast<double>(batch.count()); }
  double operand_bytes() const { return bytes_of(m) + bytes_of(n); }
};

struct Choice {
  std::size_t tile = 0;  // in kTiles
  Sharing sharing = {};
  int splits = 1;  // of k; a second kernel adds the parts
};

// A choice, laid out over the chip and in shared memory.
struct Plan : Choice {
  int work_count = 0;
  int clusters = 0;
  int band = 0;  // in tiles
  int stages = 0;
  int lead = 0;              // steps by which the first consumer finishes a tile before the others
  int last_lead = 0;         // for a block's last tile
  int prefetched_steps = 0;  // of both operands, to L2
  int a_bytes = 0;           // of a stage; b's follow
  int stage_bytes = 0;
  int staging_offset = 0;
  int bookkeeping_offset = 0;
  int shared_bytes = 0;
  double clocks = 0;  // estimated
};

std::ostream& operator<<(std::ostream& stream, const Plan& plan);

// Each half of an H100's L2 keeps its own copy of what its SMs read.
inline bool fits_l2(double bytes, const DeviceFacts& device) {
  return 2 * bytes <= static_cast<double>(device.l2_bytes);
}

// Empty if the choice cannot run the shape.
std::optional<Plan> lay_out(const Shape& shape, const Choice& choice, const DeviceFacts& device);

Schedule schedule_of(const Shape& shape, const Plan& plan);

// Every plan worth considering for one tile.
std::vector<Plan> plans_for_tile(const Shape& shape, std::size_t tile, const DeviceFacts& device);

// The plan of least estimated time, for one tile or any. Empty if there is none. Recent answers are remembered.
std::optional<Plan> best_plan(const Shape& shape, const DeviceFacts& device, std::optional<std::size_t> tile = {});

}  // namespace ridgeline::ops::matmul::sm90
