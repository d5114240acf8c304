// What ranks send each other, and the copies into it and out of it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/moe/problem.h"

namespace ridgeline::ops::moe {

// A token travels as one line of bytes: its row of x, its ids, its weights in fp32 and its scale. So one all-gather
// carries everything, and the kernels read it where it arrives.
struct Messages {
  Messages(const Problem& problem, std::int64_t line_count);

  std::int64_t bytes() const { return count * line_bytes; }

  // Of those that start at `lines`.
  TensorView x(std::byte* lines) const { return field(lines, 0, x_dtype, width); }
  TensorView ids(std::byte* lines) const { return field(lines, x_bytes(), DType::int32, top_k); }
  TensorView weights(std::byte* lines) const { return field(lines, x_bytes() + (4 * top_k), DType::fp32, top_k); }
  TensorView scales(std::byte* lines) const;

  std::int64_t count;
  std::int64_t width;
  std::int64_t top_k;
  DType x_dtype;
  std::int64_t line_bytes;

 private:
  std::int64_t x_bytes() const { return width * size_of(x_dtype); }
  TensorView field(std::byte* lines, std::int64_t offset, DType dtype, std::int64_t columns) const;
};

// Writes the problem's tokens. The lines after them name no expert.
void write_messages(const Context& context, const Problem& problem, const Messages& messages, std::byte* lines);

// Between matrices of one shape and dtype, whose width is a multiple of 32.
void copy_rows(const Context& context, const TensorView& to, const TensorView& from);

}  // namespace ridgeline::ops::moe
