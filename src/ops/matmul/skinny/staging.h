// How the skinny kernel holds part of an operand in shared memory.
//
// cp.async moves aligned 16-byte chunks, and an operand's lines may start anywhere. So each line is kept as misaligned
// as it was: the pitch is the stride, modulo 16. The copy is then an ordinary strided matrix, read element by element.
#pragma once

#include <array>
#include <cstdint>

#include "ops/matmul/problem.h"
#include "runtime/divisor.h"

#ifdef __CUDA_ARCH__
#define RIDGELINE_KEEP_ROLLED _Pragma("unroll 1")
#else
#define RIDGELINE_KEEP_ROLLED
#endif

namespace ridgeline::ops::matmul::skinny {

constexpr int kWarps = 8;
constexpr int kThreads = 32 * kWarps;
constexpr int kStages = 4;
constexpr int kStepDepth = 16;
constexpr int kChunkBytes = 16;

struct WarpTile {
  int rows;
  int columns;
};

constexpr auto kWarpTiles = std::to_array<WarpTile>({{8, 8}, {16, 16}, {8, 32}, {32, 8}, {16, 32}, {32, 32}});
constexpr std::size_t kScalarWarpTile = 2;  // the only one for dtypes other than fp16 and bf16

// As many as leave each thread the registers that it needs.
constexpr int blocks_per_sm(WarpTile tile, int element_bytes) {
  if (element_bytes != 2) return element_bytes == 8 ? 1 : 2;
  const int area = tile.rows * tile.columns;
  return area > 512 ? 2 : area > 64 ? 3 : 4;
}

// The warps' accumulators meet in shared memory, with rows padded to spread over the banks.
RIDGELINE_HOST_DEVICE constexpr int share_pitch(int columns) { return columns | 8; }

// a, or b transposed, as contiguous lines in global memory.
struct Lines {
  int element_bytes = 2;
  bool along_k = true;
  bool aligned = true;      // every line starts on a chunk
  std::int64_t stride = 0;  // bytes

  bool operator==(const Lines&) const = default;
};

// One operand's part of a stage.
struct Staging {
  int pitch = 0;  // bytes from line to line
  int bytes = 0;
  bool merged = false;  // the lines nearly touch, and are copied as one
  // The threads form a grid over the lines and their chunks, in which all of a thread's lines are equally misaligned.
  Divisor across = {};
  int down = 0;
  int target_step = 0;  // over that many lines
  std::int64_t source_step = 0;
};

// One thread's share of the chunks that hold `rows` rows of an operand. Positions count from the first line's start,
// which lies `shift` bytes into its chunk.
struct ChunkWalk {
  RIDGELINE_HOST_DEVICE ChunkWalk(const Staging& staging, const Lines& lines, int shift, int rows, int thread) {
    const auto [line, chunk] = staging.across.divide(thread);
    const int position = (chunk * kChunkBytes) - ((shift + (line * staging.pitch)) & (kChunkBytes - 1));
    first_target = (line * staging.pitch) + position;
    first_source = (line * lines.stride) + position;

    const int pitch = staging.merged ? staging.pitch : 0;
    const bool line_per_k = !lines.along_k && !staging.merged;
    count = {(line_per_k ? 0 : staging.merged ? 1 : rows) - line, line_per_k ? 1 : 0};
    if (line >= staging.down) count = {0, 0};
    length = lines.along_k ? Linear{(rows - 1) * pitch, lines.element_bytes}
                           : Linear{(rows * lines.element_bytes) - pitch, pitch};
    length.at_zero -= position;
  }

  // Calls copy(target, source, bytes) for each chunk of `depth` values of k, given the first one's places. Nothing
  // past a line's end is read.
  template <class Target, class Source, class Copy>
  RIDGELINE_HOST_DEVICE void for_each(const Staging& staging, int depth, Target target, Source source,
                                      Copy copy) const {
    const int step = staging.across.value() * kChunkBytes;
    const int lines = count.at(depth);
    RIDGELINE_KEEP_ROLLED
    for (int left = lines > 0 ? length.at(depth) : 0; left > 0; left -= step, target += step, source += step) {
      Target to = target;
      Source from = source;
      int line = 0;
      RIDGELINE_KEEP_ROLLED
      do {
        copy(to, from, left < kChunkBytes ? left : kChunkBytes);
        to += staging.target_step;
        from += staging.source_step;
      } while ((line += staging.down) < lines);
    }
  }

  int first_target;
  std::int64_t first_source;

  struct Linear {
    int at_zero;
    int per_depth;

    RIDGELINE_HOST_DEVICE int at(int depth) const { return at_zero + (depth * per_depth); }
  };

  Linear count;   // of lines, from this thread's first on
  Linear length;  // of a line, from this thread's first chunk on
};

}  // namespace ridgeline::ops::matmul::skinny
