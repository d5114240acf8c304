// A block's asynchronous copies of a tile from global to shared memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernel/arch/ptx_text.h"
#include "kernel/tile/tile_layout.h"

namespace ridgeline::gpu {

// Copies of 4 bytes must pass through L1.
template <int kBytes>
inline constexpr char kCopyCache[] = {'c', kBytes == kChunkBytes ? 'g' : 'a', '\0'};

// Copies 4 or 16 bytes if they are wanted, and otherwise leaves the target as it was.
template <int kBytes>
__device__ __forceinline__ void copy_async_if(bool wanted, std::uint32_t target, const void* source) {
  asm volatile(
      "{.reg .pred p; setp.ne.u32 p, %2, 0; @p cp.async.%4.shared.global.L2::128B [%0], [%1], %3;}" ::"r"(target),
      "l"(source), "r"(unsigned{wanted}), "n"(kBytes), RIDGELINE_TEXT(kCopyCache<kBytes>)
      : "memory");
}

// Reads only the first `bytes`, and writes zeros for the rest.
template <int kBytes>
__device__ __forceinline__ void copy_async_padded(std::uint32_t target, const void* source, int bytes) {
  asm volatile("cp.async.%4.shared.global [%0], [%1], %2, %3;" ::"r"(target), "l"(source), "n"(kBytes), "r"(bytes),
               RIDGELINE_TEXT(kCopyCache<kBytes>)
               : "memory");
}

// The part of a tile that exists in global memory. Its lines start on multiples of 16 bytes.
struct TileWindow {
  const std::byte* corner;
  std::int64_t line_stride;  // bytes
  int lines;
  int bytes;  // of each line
};

// A thread's first copy of a tile. It serves for any tile of the same extents.
struct CopyCursor {
  const std::byte* source;
  std::uint32_t target;  // within the tile
  int lines;             // from its own to the window's end; with none, it copies nothing

  // Opaque to the compiler, which would otherwise keep every multiple of a stride in registers.
  __device__ __forceinline__ void move(std::int64_t bytes) { asm("add.s64 %0, %0, %1;" : "+l"(source) : "l"(bytes)); }
};

// Threads take consecutive chunks, and move down the tile in passes.
template <class Layout, int kLines, int kThreads>
class TileLoader {
 public:
  static __device__ __forceinline__ CopyCursor cursor(const TileWindow& window) {
    return {window.corner + (own_line() * window.line_stride) + own_byte(), Layout::offset(own_line(), own_byte()),
            own_byte() < window.bytes ? window.lines - own_line() : 0};
  }

  // Starts one of `parts` shares of the copy, so that it can be spread among other work. It reads every chunk that the
  // window touches whole, and leaves the rest of the tile as it was. The cursor ends kLines further down.
  static __device__ __forceinline__ void copy(CopyCursor& cursor, std::int64_t line_stride, std::uint32_t tile,
                                              int part = 0, int parts = 1) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (pass * parts / kPasses != part) continue;
      const int line = pass * kLinesInPass;
      copy_async_if<kChunkBytes>(line < cursor.lines, Layout::moved(tile + cursor.target, line, 0), cursor.source);
      cursor.move(min(kLinesInPass, kLines - line) * line_stride);
    }
  }

  // Slower: reads nothing outside the window, and fills the rest of the tile with zeros.
  static __device__ __forceinline__ void copy_padded(const TileWindow& window, std::uint32_t tile) {
    const int bytes = min(max(window.bytes - own_byte(), 0), kChunkBytes);
#pragma unroll 1
    for (int line = own_line(); line < kLines; line += kLinesInPass) {
      const bool inside = line < window.lines && bytes > 0;
      copy_async_padded<kChunkBytes>(tile + Layout::offset(line, own_byte()),
                                     window.corner + (inside ? (line * window.line_stride) + own_byte() : 0),
                                     inside ? bytes : 0);
    }
  }

 private:
  static constexpr int kChunksInLine = Layout::kLineBytes / kChunkBytes;
  static constexpr int kLinesInPass = kThreads / kChunksInLine;
  static constexpr int kPasses = ceil_div(kLines, kLinesInPass);
  static_assert(kThreads % kChunksInLine == 0 && (kLinesInPass & (kLinesInPass - 1)) == 0);

  static __device__ __forceinline__ int own_line() { return static_cast<int>(threadIdx.x / kChunksInLine); }
  static __device__ __forceinline__ int own_byte() {
    return static_cast<int>(threadIdx.x % kChunksInLine * kChunkBytes);
  }
};

}  // namespace ridgeline::gpu
