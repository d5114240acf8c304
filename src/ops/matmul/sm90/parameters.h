// What the host tells the wgmma kernel. Everything but the tile's shape is decided at run time.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "ops/matmul/problem.h"
#include "ops/matmul/schedule.h"
#include "ops/matmul/sm90/tiles.h"

namespace ridgeline::ops::matmul::sm90 {

// How a block loads a or b into each stage. An operand that a pair shares comes in two halves.
struct OperandLoads {
  unsigned stage_offset;  // bytes
  int stage_bytes;
  int halves;       // 1 or 2
  int half_bytes;   // where the second half starts: in shared memory,
  int half_extent;  // along m or n,
  int half_depth;   // and along k
  int step_depth;
  int outer_batch_mask;  // 0 where it is broadcast, else all ones
  int inner_batch_mask;
  bool k_major;
  bool optional_format;  // e5m2 for fp8, else not k-major
};

enum class Mainloop : std::uint8_t { fp16, bf16, fp8_fast, fp8_exact, tf32, int8, fp16_sums };

// The main loops that an instance has: the first four, or the rest.
enum class Precisions : std::uint8_t { usual, extra };

struct Parameters {
  CUtensorMap maps[3];  // a, b and, if `out_mapped`, out
  OperandLoads operands[2];
  Schedule schedule;
  int cluster_size;
  int clusters;
  int stages;
  unsigned stage_bytes;
  int staging_offset;
  int bookkeeping_offset;
  int lead;
  int last_lead;
  Mainloop mainloop;
  bool out_mapped;      // TMA can store the output
  bool has_vectors;     // a scale or a bias
  bool plain_epilogue;  // no activation, and no vector that varies along the rows
  Matrix out;
  int m;
  int n;
  std::int64_t split_stride;  // of out
  Epilogue epilogue;
};

using KernelFunction = void (*)(Parameters);

// The kernels for kTiles[kSource], kTiles[kSource + kInstanceSources], and so on.
template <std::size_t kSource>
KernelFunction instance_in_source(std::size_t tile);

// Null unless the tile has extra precisions.
KernelFunction extra_instance(std::size_t tile);

}  // namespace ridgeline::ops::matmul::sm90
