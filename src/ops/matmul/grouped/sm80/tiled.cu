// The dense tiled kernel, with each block's operands cut down to its span.
#include "ops/matmul/grouped/kernels.h"
#include "ops/matmul/grouped/spans.h"
#include "ops/matmul/sm80/kernel.cuh"
#include "ops/matmul/sm80/launch.h"
#include "runtime/cuda/launch.h"

namespace ridgeline::ops::matmul::grouped {
namespace {

using sm80::Math;

constexpr sm80::Size kSize = sm80::Size::medium;

struct Parameters {
  sm80::Parameters dense;
  Spans spans;
};

template <sm80::Tile kTile, bool kAlongK>
__device__ __forceinline__ void compute_tile(const Parameters& parameters) {
  WorkTile tile = parameters.dense.schedule.work_tile(static_cast<int>(blockIdx.x), 0);
  gpu::wait_for_previous_kernel();
  if (parameters.spans.index_of(tile) >= *parameters.spans.count) return;
  const Span span = parameters.spans.list[parameters.spans.index_of(tile)];
  sm80::Parameters own = parameters.dense;
  sm80::MmaAccumulators<kTile> acc;
  tile.outer_batch = span.group;
  if constexpr (kAlongK) {
    const auto skip_to_span = [&](Matrix& matrix) {
      matrix.data = static_cast<std::uint16_t*>(matrix.data) + (span.begin * matrix.column_stride);
    };
    skip_to_span(own.a.matrix);
    skip_to_span(own.b.matrix);
    own.k = span.end - span.begin;
    tile.steps = ceil_div(span.end - span.begin, kTile.depth);
    if (tile.steps > 0) sm80::multiply_tile<kTile, sm80::EngineFor<kTile, true, true>>(own, tile, acc);
  } else {
    tile.row = span.begin;
    own.a.extent = span.end;
    own.b.across ? sm80::multiply_tile<kTile, sm80::EngineFor<kTile, false, true>>(own, tile, acc)
                 : sm80::multiply_tile<kTile, sm80::EngineFor<kTile, false, false>>(own, tile, acc);
  }
  gpu::let_next_kernel_start();
  __syncthreads();
  sm80::store_accumulators<kTile>(own, tile, acc);
}

template <Math kMath, bool kAlongK>
__global__ void __launch_bounds__(tile_of(kMath, kSize).threads(), tile_of(kMath, kSize).blocks_per_sm)
    grouped_tiled(const __grid_constant__ Parameters parameters) {
  compute_tile<tile_of(kMath, kSize), kAlongK>(parameters);
}

sm80::Shape shape_for(const Problem& problem) {
  sm80::Shape shape = sm80::shape_of(problem.whole);
  const Room room = room_for(problem, tile_of(shape.math, kSize).rows);
  shape.m = room.m;
  shape.batch = {room.batch, 1};
  return shape;
}

std::optional<sm80::Plan> plan_for(const Problem& problem, const DeviceFacts& device) {
  const sm80::Shape shape = shape_for(problem);
  return sm80::plan_for_tile(shape, tile_of(shape.math, kSize), device);
}

}  // namespace

Objection why_not_sm80_tiled(const Problem& problem, const DeviceFacts& device) {
  return has_aligned_rows(problem) && plan_for(problem, device) ? Objection{} : cannot(kNeedsAlignedRows);
}

void run_sm80_tiled(const Problem& problem, const Call& call) {
  const sm80::Plan plan = plan_for(problem, call.device).value();
  sm80::Parameters dense = sm80::parameters_for(problem.whole, plan);
  dense.schedule = sm80::schedule_of(shape_for(problem), plan);
  const bool is_fp16 = plan.tile.math == Math::fp16;
  const auto kernel = problem.along_k ? (is_fp16 ? grouped_tiled<Math::fp16, true> : grouped_tiled<Math::bf16, true>)
                                      : (is_fp16 ? grouped_tiled<Math::fp16, false> : grouped_tiled<Math::bf16, false>);
  const ListedSpans listed(problem, plan.tile.rows, call.context);
  gpu::launch(
      kernel,
      {static_cast<unsigned>(plan.work_count), static_cast<unsigned>(plan.tile.threads()), plan.tile.shared_bytes()},
      call.context, Parameters{dense, listed.spans()});
}

}  // namespace ridgeline::ops::matmul::grouped
