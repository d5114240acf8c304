#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <map>

#include "ops/matmul/gemv/stream_k/plan.h"

namespace ridgeline::ops::matmul::gemv {
namespace {

RC_GTEST_PROP(StreamPlan, ATileIsFinishedFromJustTheSlotsThatItsBlocksFill, ()) {
  Problem problem{.columns = 8 * *rc::gen::inRange(1, 2000),
                  .layer_count = *rc::gen::inRange(1, kMaxLayers + 1),
                  .format = *rc::gen::element(Format::plain, Format::fp8, Format::mxfp4)};
  for (int i = 0; i < problem.layer_count; ++i) problem.layers[i].rows = *rc::gen::inRange(1, 3000);
  const int most_blocks = *rc::gen::inRange(1, 200);
  const StreamPlan plan = StreamPlan::of(problem, most_blocks);
  RC_ASSERT(plan.blocks() <= most_blocks);

  std::map<int, int> tiles;  // by slot
  for (int step = 0; step < plan.all_steps(); ++step) {
    const int tile = step / plan.steps;
    RC_ASSERT(tiles.try_emplace((step / plan.block_steps) + tile, tile).first->second == tile);
  }
  RC_ASSERT(tiles.rbegin()->first < plan.slots());
  for (int tile = 0; tile < plan.first_tiles[kMaxLayers]; ++tile) {
    RC_ASSERT(plan.layer_of(tile) < problem.layer_count);
    for (int slot = plan.first_slot(tile); slot <= plan.last_slot(tile); ++slot)
      RC_ASSERT(tiles.extract(slot).mapped() == tile);
  }
  RC_ASSERT(tiles.empty());
}

}  // namespace
}  // namespace ridgeline::ops::matmul::gemv
