#include "ops/moe/sm80/launch.h"

#include "cuda/launch.h"

namespace ridgeline::ops::moe::sm80 {
namespace {

// Narrower tiles leave room for more blocks, and so for more weights in flight.
std::size_t narrowest_to_hold(int rows) {
  return static_cast<std::size_t>(std::lower_bound(kTileRows.begin(), kTileRows.end() - 1, rows) - kTileRows.begin());
}

// There is a block for each job that any routing could need. Those that this one lacks end at once.
void multiply(const Product& product, const Plan& plan, const Call& call) {
  const Encoding encoding = product.weights.encoding;
  const std::size_t width = narrowest_to_hold(plan.tile_rows);
  gpu::launch(instance_for(encoding, width),
              {.grid = static_cast<unsigned>(plan.tiles * product.weights.tiles()),
               .block = kThreads,
               .shared_bytes = Tile{encoding, kTileRows.at(width)}.shared_bytes()},
              call.context, product);
}

}  // namespace

void run(const Problem& problem, const Call& call) {
  run_sorted(problem, call, kTileRows.at(narrowest_to_hold(mean_rows_of_an_expert(problem) * 4 / 3)), multiply);
}

}  // namespace ridgeline::ops::moe::sm80
