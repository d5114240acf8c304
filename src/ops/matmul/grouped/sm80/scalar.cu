// The last resort, for fp32 and for any layout. It uses no tensor cores.
#include "kernel/launch_order.cuh"
#include "ops/matmul/grouped/kernels.h"
#include "ops/matmul/grouped/spans.h"
#include "ops/matmul/sm80/scalar.cuh"
#include "runtime/cuda/launch.h"

namespace ridgeline::ops::matmul::grouped {
namespace {

struct Parameters {
  Problem problem;
  Spans spans;
  Schedule schedule;
};

template <class T>
__global__ void __launch_bounds__(scalar::kThreads, 1) grouped_scalar(const __grid_constant__ Parameters parameters) {
  const WorkTile tile = parameters.schedule.work_tile(static_cast<int>(blockIdx.x), 0);
  const int index = parameters.spans.index_of(tile);
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();
  if (index >= *parameters.spans.count) return;
  const matmul::Problem part = parameters.problem.part(parameters.spans.list[index]);
  scalar::compute_tile<float, T, T>(part, {0, 0}, parameters.problem.along_k ? tile.row : 0, tile.column);
}

}  // namespace

void run_sm80_scalar(const Problem& problem, const Call& call) {
  using scalar::kSide;
  const Room room = room_for(problem, kSide);
  const Schedule schedule(
      {{room.m, kSide, kSide}, {problem.whole.n, kSide, kSide}, static_cast<int>(room.batch), 1, 1, 1}, {},
      /*band_tiles=*/16);
  const ListedSpans listed(problem, kSide, call.context);
  with_float_type(problem.whole.a.dtype, [&]<class T>(std::type_identity<T>) {
    gpu::launch(grouped_scalar<T>, {static_cast<unsigned>(schedule.size()), scalar::kThreads}, call.context,
                Parameters{problem, listed.spans(), schedule});
  });
}

}  // namespace ridgeline::ops::matmul::grouped
