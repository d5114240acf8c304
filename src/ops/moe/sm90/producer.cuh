// What the producer warps fetch for a work tile: its steps, and the terms of its epilogue.
#pragma once

#include "ops/moe/sm90/epilogue.cuh"
#include "ops/moe/sorted/codes.cuh"
#include "ops/moe/sorted/rescaling.cuh"

namespace ridgeline::ops::moe::sm90 {

constexpr int kTermWarps = kTilePairs / gpu::kWarpThreads;

// A thread for each pair of rows of weights calls this.
template <int kMostRows, bool kFp8>
__device__ __forceinline__ void fetch_terms(const Gemm& gemm, const GroupedScheduler& scheduler, TermPipeline& slots) {
  const auto thread = static_cast<int>(threadIdx.x);
  gpu::PipelineWriter pipeline(slots.barriers, TermPipeline::kSlots);
  scheduler.for_each([&](const GroupedTile& tile, bool /*is_last*/) {
    float row_scales[ceil_div(kMostRows, kTilePairs)];
#pragma unroll
    for (int row = 0; row < kMostRows; row += kTilePairs)
      row_scales[row / kTilePairs] = row_scale(gemm.in, tile, row + thread);
    unsigned changes = 0;
#pragma unroll
    for (int row = 0; kFp8 && row < kMostRows; row += kTilePairs) changes |= changes_of(gemm.in, tile, row + thread);
    const PairTerms of_pair = PairTerms::of(gemm.weights, tile, thread);

    gpu::Barrier& full = pipeline.wait_empty();
    TileTerms& terms = slots.terms[pipeline.slot()];
    terms.pairs[thread] = of_pair;
    if constexpr (kFp8) changes = __reduce_or_sync(gpu::kWholeWarp, changes);
    if (kFp8 && gpu::lane_index() == 0) terms.changes[thread / gpu::kWarpThreads] = changes;
#pragma unroll
    for (int row = 0; row < kMostRows; row += kTilePairs)
      terms.row_scales[row + TileTerms::place_of(thread)] = row_scales[row / kTilePairs];
    full.arrive();
    pipeline.advance();
  });
}

template <Encoding kEncoding, Form kForm>
__device__ __forceinline__ void load_weights(const Parameters& parameters, const GroupedTile& tile, int step,
                                             std::byte* target, gpu::Barrier& full) {
  const Matrices& weights = parameters.gemm.weights;
  if constexpr (kForm == Form::transposed) {
    // Half of a packed step for each consumer, and then their scales. A consumer past the end gets any.
    using Codes = TransposedCodes;
    const int last = ceil_div(weights.rows, ToBf16::kColumns) - 1;
#pragma unroll
    for (int consumer = 0; consumer < 2; ++consumer) {
      const std::byte* const source =
          weights.packed(tile.group) +
          StepLayout<ToBf16>::start(weights.rows, step / 2, min((2 * tile.column_tile) + consumer, last));
      gpu::load_bytes(target + (consumer * Codes::kCodeBytes), source + (step % 2 * Codes::kCodeBytes),
                      Codes::kCodeBytes, full);
      gpu::load_bytes(target + (2 * Codes::kCodeBytes) + (consumer * Codes::kScaleBytes),
                      source + (2 * Codes::kCodeBytes) + (step % 2 * Codes::kScaleBytes), Codes::kScaleBytes, full);
    }
  } else if constexpr (is_packed(kEncoding)) {
    using Format = FormatOf<kEncoding>;
    gpu::load_bytes(target, weights.packed_step<Format>(tile.group, tile.column_tile, step), StepLayout<Format>::kBytes,
                    full);
  } else {
    constexpr int kColumns = multiplies_fp8(kEncoding) ? kLineBytes : kLineBytes / 2;
    const int first_warp =
        (tile.group * (weights.rows / (weights.stacked ? 8 : 16))) + (tile.column_tile * (kTilePairs / 8));
    gpu::load_box(target, parameters.map, {step * kColumns, 0, 0, first_warp}, full);
  }
}

// Of tokens that a pair of blocks shares, each loads half for both.
template <Encoding kEncoding, Form kForm>
__device__ __forceinline__ void load_steps(const Parameters& parameters, const GroupedScheduler& scheduler,
                                           Producer producer) {
  constexpr int kStepsAhead = 8;  // the next work tile takes about as long to come as this many of the shortest
  const Lines& lines = parameters.gemm.in.lines;
  producer.run(scheduler, [&](const GroupedTile& tile, bool /*is_last*/) {
    const int row_bytes = round_up<int>(tile.rows, kSwizzleRows) * kLineBytes;
    const int own_bytes = tile.shares_rows ? row_bytes / kPairBlocks : row_bytes;
    const int skipped = tile.shares_rows ? gpu::rank_in_cluster() * own_bytes : 0;
    producer.fill(0, 1, lines.steps, row_bytes + weight_bytes_of_a_step(kEncoding),
                  [&](std::byte* stage, int step, gpu::Barrier& full) {
                    load_weights<kEncoding, kForm>(parameters, tile, step, stage, full);
                    std::byte* target = stage + Pipeline::rows_at(kEncoding) + skipped;
                    const std::byte* source = lines.line(step, tile.first_row) + skipped;
                    if (tile.shares_rows) {
                      gpu::multicast_bytes(target, source, own_bytes, full, GroupedScheduler::kBothBlocks);
                    } else if (own_bytes > 0) {
                      gpu::load_bytes(target, source, own_bytes, full);
                    }
                    if (step == max(lines.steps - kStepsAhead, 0)) scheduler.ask_for_next();
                  });
  });
}

}  // namespace ridgeline::ops::moe::sm90
