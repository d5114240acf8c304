#include "ops/moe/sm80/launch.h"

#include "runtime/cuda/launch.h"

namespace ridgeline::ops::moe::sm80 {
namespace {

// Narrower tiles leave room for more blocks, and so for more weights in flight.
std::size_t narrowest_to_hold(Encoding encoding, int rows) {
  std::size_t width = 0;
  while (width + 1 < kWidths && tile_of(encoding, width).rows < rows) ++width;
  return width;
}

// There is a block for each work tile that any routing could need. Those that this one lacks end at once.
void multiply(const Gemm& gemm, const Plan& plan, const Call& call) {
  const Encoding encoding = gemm.weights.encoding;
  const std::size_t width = narrowest_to_hold(encoding, plan.tile_rows);
  gpu::launch(instance_for(encoding, width),
              {.grid = static_cast<unsigned>(plan.tiles * gemm.weights.tiles()),
               .block = kThreads,
               .shared_bytes = tile_of(encoding, width).shared_bytes()},
              call.context, gemm);
}

}  // namespace

void run(const Problem& problem, const Call& call) {
  const auto most_rows = [&](Encoding encoding) {
    return tile_of(encoding, narrowest_to_hold(encoding, mean_rows_of_an_expert(problem) * 4 / 3)).rows;
  };
  run_sorted(problem, call, std::min(most_rows(problem.w1.encoding), most_rows(problem.w2.encoding)), multiply);
}

}  // namespace ridgeline::ops::moe::sm80
