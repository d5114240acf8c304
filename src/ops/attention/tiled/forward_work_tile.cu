#include "kernel/launch_order.cuh"
#include "ops/attention/tiled/forward_work_tile.h"
#include "runtime/cuda/launch.h"

namespace ridgeline::ops::attention {
namespace {

constexpr int kThreads = 256;

struct ListParameters {
  Problem problem;
  ForwardTiling tiling;
  TileOrder order;
  StepLists lists;
  WorkTileList<ForwardWorkTile> list;
};

__global__ void __launch_bounds__(kThreads)
    attention_list_work_tiles(const __grid_constant__ ListParameters parameters) {
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();
  parameters.list.write(parameters.order, [&](const TileOrder::Entry& entry) {
    return listed_work_tile(parameters.problem, parameters.tiling, entry, parameters.lists);
  });
}

}  // namespace

void list_work_tiles(const Problem& problem, const ForwardTiling& tile, const StepLists& lists,
                     const WorkTileList<ForwardWorkTile>& list, const Context& context) {
  gpu::launch(attention_list_work_tiles, {static_cast<unsigned>(ceil_div(list.count, kThreads)), kThreads}, context,
              {problem, tile, tile_order(problem, tile), lists, list});
}

}  // namespace ridgeline::ops::attention
