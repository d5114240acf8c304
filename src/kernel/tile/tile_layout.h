// Where the bytes of a tile lie in shared memory. A tile is a stack of lines, and starts on a multiple of 128 bytes.
#pragma once

#include <cstdint>

#include "runtime/portable.h"

namespace ridgeline::gpu {

constexpr int kChunkBytes = 16;  // of one asynchronous copy, and of one row of an ldmatrix

// Each line's chunks are permuted, so that neither a chunk from each of 8 lines (ldmatrix) nor two from each of 4
// (plain loads of 4 or 8 bytes) meet in a bank.
template <int kBytes>
struct SwizzledLines {
  static_assert(kBytes == 32 || kBytes == 64 || kBytes % 128 == 0);
  static constexpr int kLineBytes = kBytes;
  static constexpr int kPitch = kBytes;

  static RIDGELINE_HOST_DEVICE constexpr std::uint32_t offset(unsigned line, unsigned byte) {
    const unsigned key = kBytes >= 128 ? (2 * (line % 4)) + (line / 4 % 2) : line % 8 * kBytes / 128;
    return (line * kPitch) + (byte ^ (kChunkBytes * key));
  }

  // The address of (line + lines, byte + bytes) from that of (line, byte), where neither sum carries. With constant
  // distances it costs at most one instruction, which most of a tile's accesses share.
  static RIDGELINE_HOST_DEVICE constexpr std::uint32_t moved(std::uint32_t address, unsigned lines, unsigned bytes) {
    const std::uint32_t distance = offset(lines, bytes);
    return (address ^ (distance % 128)) + (distance / 128 * 128);
  }
};

// A spare chunk after each line does the same for 8 lines, and makes every distance an immediate.
template <int kBytes>
struct PaddedLines {
  static constexpr int kLineBytes = kBytes;
  static constexpr int kPitch = kBytes + kChunkBytes;

  static RIDGELINE_HOST_DEVICE constexpr std::uint32_t offset(unsigned line, unsigned byte) {
    return (line * kPitch) + byte;
  }

  static RIDGELINE_HOST_DEVICE constexpr std::uint32_t moved(std::uint32_t address, unsigned lines, unsigned bytes) {
    return address + offset(lines, bytes);
  }
};

}  // namespace ridgeline::gpu
