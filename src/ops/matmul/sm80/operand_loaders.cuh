// How a block copies each step of a, or of b transposed, into a stage.
#pragma once

#include <type_traits>

#include "kernel/tile/tile_loader.cuh"
#include "ops/matmul/sm80/parameters.h"

namespace ridgeline::ops::matmul::sm80 {

// A block's rows of an operand, from one step along k onwards. Strides are in bytes.
template <Tile kTile, int kExtent>
class Strip {
 public:
  static constexpr int kBytes = kTile.element_bytes();

  __device__ __forceinline__ Strip(const Source& source, const WorkTile& work_tile, int first_row)
      : source_(source),
        start_(static_cast<const std::byte*>(source.matrix.data) +
               (kBytes * source.matrix.offset({work_tile.outer_batch, work_tile.inner_batch}, first_row, 0))),
        rows_(min(source.extent - first_row, kExtent)) {}

  __device__ __forceinline__ int rows() const { return rows_; }
  __device__ __forceinline__ std::int64_t row_stride() const { return kBytes * source_.matrix.row_stride; }
  __device__ __forceinline__ std::int64_t k_stride() const { return kBytes * source_.matrix.column_stride; }
  __device__ __forceinline__ const std::byte* corner(int step) const {
    return start_ + (step * (kTile.depth * k_stride()));
  }

  __device__ __forceinline__ gpu::TileWindow window(bool across, int step, int depth) const {
    if (across) return {corner(step), k_stride(), depth, kBytes * rows_};
    return {corner(step), row_stride(), rows_, kBytes * depth};
  }

 private:
  const Source& source_;
  const std::byte* start_;
  int rows_;
};

// Keeps the operand's lines as they are.
template <Tile kTile, int kExtent, bool kAcross>
struct LineLoader {
  using Rows = Strip<kTile, kExtent>;
  static constexpr int kLineBytes = Rows::kBytes * (kAcross ? kExtent : kTile.depth);
  using Layout =
      std::conditional_t<kTile.math == Math::fp32, gpu::PaddedLines<kLineBytes>, gpu::SwizzledLines<kLineBytes>>;
  using Copies = gpu::TileLoader<Layout, kAcross ? kTile.depth : kExtent, kTile.threads()>;

  static __device__ __forceinline__ void copy_padded(const Rows& strip, int step, int depth, std::uint32_t tile) {
    Copies::copy_padded(strip.window(kAcross, step, depth), tile);
  }

  static __device__ __forceinline__ gpu::CopyCursor cursor(const Rows& strip, int step) {
    return Copies::cursor(strip.window(kAcross, step, kTile.depth));
  }

  static __device__ __forceinline__ void copy(const Rows& strip, gpu::CopyCursor& cursor, std::uint32_t tile,
                                              int part) {
    Copies::copy(cursor, kAcross ? strip.k_stride() : strip.row_stride(), tile, part, kTile.copy_parts);
    if (!kAcross && part + 1 == kTile.copy_parts) cursor.move(kLineBytes - (kExtent * strip.row_stride()));
  }
};

// Makes lines that run along m or n from fp32 of any layout, by copying single elements. FFMA needs that order:
// with both operands in vectors along k, half of its register reads would meet in one bank.
template <Tile kTile, int kExtent>
class ElementLoader {
 public:
  using Rows = Strip<kTile, kExtent>;
  using Layout = gpu::PaddedLines<Rows::kBytes * kExtent>;

  static __device__ __forceinline__ void copy_padded(const Rows& strip, int step, int depth, std::uint32_t tile) {
#pragma unroll 1
    for (int k = own_k(); k < kTile.depth; k += kSector) {
#pragma unroll 1
      for (int row = own_row(); row < strip.rows(); row += kRowsInPass) {
        gpu::copy_async_padded<Rows::kBytes>(
            tile + Layout::offset(k, Rows::kBytes * row),
            strip.corner(step) + (row * strip.row_stride()) + (min(k, depth - 1) * strip.k_stride()),
            k < depth ? Rows::kBytes : 0);
      }
    }
  }

  static __device__ __forceinline__ gpu::CopyCursor cursor(const Rows& strip, int step) {
    return {strip.corner(step) + (own_row() * strip.row_stride()) + (own_k() * strip.k_stride()),
            Layout::offset(own_k(), Rows::kBytes * own_row()), strip.rows() - own_row()};
  }

  static __device__ __forceinline__ void copy(const Rows& strip, gpu::CopyCursor& cursor, std::uint32_t tile,
                                              int part) {
#pragma unroll
    for (int row = 0; row < kExtent; row += kRowsInPass) {
      if (row * kTile.copy_parts / kExtent != part) continue;
#pragma unroll
      for (int k = 0; k < kTile.depth; k += kSector) {
        gpu::copy_async_if<Rows::kBytes>(row < cursor.lines, Layout::moved(tile + cursor.target, k, Rows::kBytes * row),
                                         cursor.source + (k * strip.k_stride()));
      }
      cursor.move(row + kRowsInPass < kExtent ? kRowsInPass * strip.row_stride()
                                              : (kTile.depth * strip.k_stride()) - (row * strip.row_stride()));
    }
  }

 private:
  static constexpr int kSector = 8;  // neighbouring threads read one along k
  static constexpr int kRowsInPass = kTile.threads() / kSector;

  static __device__ __forceinline__ int own_k() { return static_cast<int>(threadIdx.x % kSector); }
  static __device__ __forceinline__ int own_row() { return static_cast<int>(threadIdx.x / kSector); }
};

}  // namespace ridgeline::ops::matmul::sm80
