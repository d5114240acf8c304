// How packed MXFP4 weights lie in memory, and the few instructions that turn them into the tensor cores' operand.
//
// A matrix is cut into tiles of 64 pairs of rows, and those into steps along k. A step is contiguous: the codes of each
// of 256 threads in 16-byte vectors, and then the scales. Thread t has pair t / 4 and a quarter of its columns. A
// block's scale is held relative to a base for its row, which multiplies the finished sum. A block of zeros gives
// zeros under any scale, so it holds the checkpoint's own byte, and unpacking restores every bit.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "ops/mxfp4/format.h"

namespace ridgeline::ops::moe {

constexpr int kBlockColumns = mxfp4::kBlockValues;
constexpr int kTilePairs = 64;
constexpr int kTileThreads = 4 * kTilePairs;
constexpr int kPlaneBytes = 16 * kTileThreads;

// `checkpoint` holds an expert's blocks and then its scales as they came, if those are too spread for the other two.
enum class Encoding : std::uint8_t { bf16, e4m3, mxfp4_to_e5m2, mxfp4_to_bf16, checkpoint };

// Where a weight is: in which of its step's threads, words and scales, and its place among the word's eight.
struct Slot {
  int quarter;
  int word;
  int place;
  int scale;
};

// For selectors without their top bit.
RIDGELINE_HOST_DEVICE std::uint32_t pick_bytes(std::uint32_t low, std::uint32_t high, std::uint32_t selectors) {
  std::uint32_t picked = 0;
#ifdef __CUDA_ARCH__
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(low), "r"(high), "r"(selectors));
#else
  const std::uint64_t bytes = (std::uint64_t{high} << 32U) | low;
  for (unsigned i = 0; i < 4; ++i) picked |= (bytes >> (8 * (selectors >> (4 * i) & 7U)) & 0xFFU) << (8 * i);
#endif
  return picked;
}

// e2m1 has one bit of mantissa, so e5m2 holds it exactly under any of 27 scales. Each scale makes a table of 8 bytes.
struct ToE5m2 {
  static constexpr int kColumns = 128;  // in a step
  static constexpr int kWords = 8;      // of a thread, which has as many scales
  static constexpr int kWidestSpread = 26;
  static constexpr int kPeakAboveBase = 13;
  static constexpr int kScaleBias = 13;

  RIDGELINE_HOST_DEVICE static Slot slot_of(int half, int column) {
    const int word = (2 * (column / kBlockColumns)) + half;
    return {column % 16 / 4, word, (column % 32 / 16 * 4) + (column % 4), word};
  }

  // Magnitudes keep their nibbles. Signs go where one mask, after at most one shift, finds four of them.
  RIDGELINE_HOST_DEVICE static std::uint32_t bits_of(unsigned code, unsigned place) {
    return ((code & 7U) << (4 * place)) | (code >> 3U << ((8 * (place % 4)) + (place < 4 ? 7 : 3)));
  }

  RIDGELINE_HOST_DEVICE static std::array<std::uint32_t, 2> widen(std::uint32_t word, std::uint32_t scale) {
    constexpr std::uint32_t kSigns = 0x80808080U;
    const std::uint32_t low = 0x0A080400U + (0x04040400U * scale);
    const std::uint32_t high = 0x12100E0CU + (0x04040404U * scale);
    const std::uint32_t magnitudes = word & 0x77777777U;
    return {pick_bytes(low, high, magnitudes) | (word & kSigns),
            pick_bytes(low, high, magnitudes >> 16U) | (word << 4U & kSigns)};
  }
};

// A code in the low bits of bf16's exponent is its value over 2^126. A multiplication undoes that and applies the
// scale.
struct ToBf16 {
  static constexpr int kColumns = 64;
  static constexpr int kWords = 4;
  static constexpr int kWidestSpread = 126;
  static constexpr int kPeakAboveBase = 1;
  static constexpr int kScaleBias = 127 + 126;  // which makes a scale the multiplier's exponent

  RIDGELINE_HOST_DEVICE static Slot slot_of(int half, int column) {
    return {column % 8 / 2, column / 16, (column % 16 / 8 * 4) + (2 * half) + (column % 2),
            (2 * (column / kBlockColumns)) + half};
  }

  RIDGELINE_HOST_DEVICE static std::uint32_t bits_of(unsigned code, unsigned place) {
    const unsigned shift = 16 * (place % 2);
    const std::uint32_t bits = ((code >> 3U << 15U) | ((code & 7U) << 6U)) << shift;
    if (place < 4) return place < 2 ? bits : bits >> 6U;
    return place < 6 ? std::rotl(bits, 4) : ((bits & ~kTopBits) >> 2U) | ((bits & kTopBits) << 6U);
  }

  // Pairs, yet to be multiplied. No four shifts of a code's bits fill a word, so the last pair takes two.
  RIDGELINE_HOST_DEVICE static std::array<std::uint32_t, 4> widen(std::uint32_t word) {
    constexpr std::uint32_t kCodes = 0x81C081C0U;
    return {word & kCodes, word << 6U & kCodes, std::rotr(word, 4) & kCodes,
            (word << 2U & (kCodes & ~kTopBits)) | (word >> 6U & kTopBits)};
  }

  // From one word of each of two pairs, a word whose even places are the first one's and whose odd places the
  // second one's. The selectors say which half of each to take. widen() finds one sign in the other half.
  RIDGELINE_HOST_DEVICE static std::uint32_t across_pairs(std::uint32_t a, std::uint32_t b, std::uint32_t selectors) {
    constexpr std::uint32_t kStraySigns = 0x00080008U;
    return (pick_bytes(a, b, selectors) & ~kStraySigns) | (pick_bytes(a, b, selectors ^ 0x6666U) & kStraySigns);
  }
  RIDGELINE_HOST_DEVICE static std::uint32_t selectors_for(bool odd_columns, bool swapped) {
    return 0x5410U ^ (odd_columns ? 0x2222U : 0) ^ (swapped ? 0x4444U : 0);
  }

 private:
  static constexpr std::uint32_t kTopBits = 0x01000100U;  // of the magnitudes
};

template <class Format>
struct StepLayout {
  static constexpr int kCodeBytes = Format::kWords / 4 * kPlaneBytes;
  static constexpr int kBytes = kCodeBytes + (kTilePairs * Format::kWords);

  RIDGELINE_HOST_DEVICE static int word_at(int thread, int word) {
    return (word / 4 * kPlaneBytes) + (16 * thread) + (4 * (word % 4));
  }
  RIDGELINE_HOST_DEVICE static int scales_at(int thread) { return kCodeBytes + (thread / 4 * Format::kWords); }

  // In a matrix of that many columns.
  RIDGELINE_HOST_DEVICE static std::int64_t start(int columns, int tile, int step) {
    return std::int64_t{(tile * ceil_div(columns, Format::kColumns)) + step} * kBytes;
  }
};

}  // namespace ridgeline::ops::moe
