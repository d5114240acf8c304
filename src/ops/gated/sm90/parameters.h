// What the host tells the gated GEMMs.
#pragma once

#include "ops/gated/gemms.h"
#include "ops/matmul/grouped/sm90/launch.h"

namespace ridgeline::ops::gated {

// The forward GEMM's tile takes this many rows from each of the two weights in turn, so that a consumer has both.
constexpr int kBoxRows = 32;

// Its a and b are as any GEMM's, but that the forward one has the linear part's weights in place of the output's map.
struct Parameters {
  matmul::sm90::Parameters dense;
  matmul::grouped::Spans spans = {};
  matmul::grouped::Gather gather = {};
  Swiglu swiglu = {};
  int columns = 0;         // H
  void* hidden = nullptr;  // or the weighted values
  void* both = nullptr;
  void* dboth = nullptr;
  const float* factors = nullptr;
  float* dfactors = nullptr;
  std::array<matmul::Matrix, 2> biases = {};
};

constexpr int kSpanRows = 256;  // of a pair of blocks

// A block's half of the span, which may be empty. The end of its rows is its inner batch, which neither operand has.
RIDGELINE_HOST_DEVICE gemm::WorkTile within(gemm::WorkTile tile, matmul::grouped::Span span,
                                            const Parameters& /*parameters*/, bool /*for_output*/) {
  const int half = round_up(span.end - span.begin, kSpanRows / matmul::grouped::kUnitsOfATile) / 2;
  const int middle = std::min(span.begin + half, span.end);
  const bool is_first = tile.row % kSpanRows == 0;
  tile.row = is_first ? span.begin : middle;
  tile.inner_batch = is_first ? middle : span.end;
  tile.outer_batch = span.group;
  return tile;
}

// The last two have routing. Only the last has Swiglu's options, which double a slice's instructions.
enum class Kind : std::uint8_t { dense, stacked, interleaved };

using KernelFunction = void (*)(Parameters);
KernelFunction forward_instance(DType dtype, Kind kind);
KernelFunction backward_instance(DType dtype, Kind kind);

}  // namespace ridgeline::ops::gated
