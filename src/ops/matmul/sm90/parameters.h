// What the host tells the wgmma kernel. Everything but the tile's shape is decided at run time.
#pragma once

#include <cuda.h>

#include <bit>
#include <cstdint>

#include "kernel/scheduler/static_schedule.h"
#include "ops/matmul/problem.h"
#include "ops/matmul/sm90/tiles.h"

namespace ridgeline::ops::matmul::sm90 {

// The blocks of a cluster that share an operand's lines. Their ranks differ only in some adjacent bits.
struct Sharers {
  int count;
  int shift;          // to the lowest of those bits
  unsigned of_first;  // a bit for each one that shares with rank 0

  Sharers() = default;
  Sharers(int blocks, int ranks_apart) : count(blocks), shift(std::countr_zero<unsigned>(ranks_apart)), of_first(0) {
    for (int i = 0; i < blocks; ++i) of_first |= 1U << (i * ranks_apart);
  }

  RIDGELINE_HOST_DEVICE int part_of(int rank) const { return (rank >> shift) & (count - 1); }
  RIDGELINE_HOST_DEVICE unsigned of(int rank) const { return of_first << (rank - (part_of(rank) << shift)); }
};

inline Sharers sharers_of_a(Sharing sharing) { return {sharing.a, sharing.runs_down() ? sharing.b : 1}; }
inline Sharers sharers_of_b(Sharing sharing) { return {sharing.b, sharing.runs_down() ? 1 : sharing.a}; }

// How a block loads a or b into each stage. A shared operand comes in a part from each block that shares it.
struct OperandLoads {
  unsigned stage_offset;  // bytes
  int stage_bytes;
  Sharers sharers;
  int part_bytes;   // from one part to the next: in shared memory,
  int part_extent;  // along m or n,
  int part_depth;   // and along k
  int step_depth;
  int outer_batch_mask;  // 0 where it is broadcast, else all ones
  int inner_batch_mask;
  bool k_major;
  bool is_streamed;      // so its lines are the first to leave L2
  bool optional_format;  // e5m2 for fp8, else not k-major
};

// The start of an operand, which the blocks share out and ask L2 for before they can load anything.
struct Prefetch {
  const std::byte* data = nullptr;
  std::int64_t row_stride = 0;  // bytes
  Divisor lines_of_row = {};
  int lines = 0;
};

enum class Math : std::uint8_t { fp16, bf16, fp8_fast, fp8_exact, tf32, int8, fp16_sums };

// The main loops that an instance has: the first four, the rest, or only the first two.
enum class Precisions : std::uint8_t { usual, extra, halves };

struct Parameters {
  CUtensorMap maps[3];  // a, b and, if `out_mapped`, out
  Prefetch prefetches[2];
  OperandLoads operands[2];
  Schedule schedule;
  int neighbours;  // the blocks that load into one's pipeline, with itself
  int clusters;
  int stages;
  unsigned stage_bytes;
  int staging_offset;
  int bookkeeping_offset;
  int lead;
  int last_lead;
  Math math;
  bool out_mapped;       // TMA can store the output
  bool out_across;       // and it is column-major, so that a patch leaves as a short line for each column
  bool last_by_threads;  // see last_tile.cuh; the epilogue is then plain
  bool out_in_pairs;     // its rows are whole, aligned pairs of elements
  bool has_vectors;      // a scale or a bias
  bool plain_epilogue;   // no activation, and no vector that varies along the rows
  bool adds;             // to the output, which is then mapped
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
