#include "ops/attention/sm90/forward/launch.h"

#include <numeric>
#include <optional>

#include "ops/attention/sm90/forward/parameters.h"
#include "ops/attention/tiled/aligned_copies.h"
#include "runtime/cuda/launch.h"

namespace ridgeline::ops::attention::sm90::forward {
namespace {

constexpr int kMaxFp8Dim = 128;

// A third consumer hides more of the softmax. That must outweigh its coarser tiles, which waste more at a sequence's
// end, in the last wave and along a mask.
bool three_consumers_pay(const Problem& problem, const DeviceFacts& device) {
  constexpr int kLongEnough = 3072;
  constexpr int kWideEnough = 768;  // for a window, under which only the first tiles are short
  const Sequences& sequences = problem.sequences;
  const int keys = sequences.keys.length / (sequences.packed() ? sequences.count : 1);
  if (sequences.is_banded() && (keys < kLongEnough || sequences.window() < kWideEnough)) return false;

  const auto waves = [&](int consumers) {
    const TileOrder entries{sequences.query_blocks(consumers * kGroupRows), problem.heads};
    return static_cast<double>(ceil_div(entries.count(), device.sm_count));
  };
  constexpr double kCostOfAWave = 1.25;  // over that of two consumers
  return kCostOfAWave * waves(3) < waves(2);
}

}  // namespace

std::string name_of(std::size_t tile) {
  const Tile& shape = kTiles[tile];
  const char* const kind = shape.fp8 ? "fp8_" : shape.is_for_pages() ? "paged_" : prefix_of(shape.scoring);
  return concat("sm90_", kind, shape.queries(), 'x', shape.keys, 'x', shape.dim);
}

Objection why_not(const Problem& problem, std::size_t tile, const DeviceFacts& device, bool batch_invariant) {
  const Tile& shape = kTiles[tile];
  if (const Objection objection = why_not_tiled(problem, shape.tiling())) return objection;
  if (!fits_maps(problem)) return cannot("it takes packed tensors under 32 GiB");
  if (problem.dim > shape.dim || problem.v_dim > shape.v_dim) return cannot("its tile's dim is smaller");
  if (problem.sequences.count == 0 || problem.sequences.keys.length == 0) return cannot("it needs at least one key");
  if (problem.pages.present() && (shape.fp8 || !are_pages_mappable(problem)))
    return cannot("it takes aligned 16-bit caches under 32 GiB, whose pages and dims are multiples of 8");
  if (shape.dim > 64 && problem.widest_dim() <= shape.dim / 2) return slower("a narrower tile holds the dim");
  if (shape.scoring != Scoring::plain) return problem.modifiers.any() ? Objection{} : slower("the scores are plain");
  if (is_fp8(problem.q.dtype) && !shape.fp8 && problem.widest_dim() <= kMaxFp8Dim)
    return slower("it would widen fp8 first");
  if (shape.dim == 128 && !shape.fp8 && shape.is_for_pages() != problem.pages.present())
    return slower("pages need other stages than whole sequences");
  if (shape.dim == 64 && (shape.consumers == 3) != (!batch_invariant && three_consumers_pay(problem, device)))
    return slower("another number of queries suits the lengths better");
  return {};
}

void run(Problem problem, std::size_t tile, const Call& call) {
  const Tile& shape = kTiles[tile];
  const bool packed = problem.sequences.packed();
  const DType dtype = shape.fp8 ? problem.q.dtype : problem.out.dtype;
  AlignedCopies copies(call.context, packed, is_mappable);
  copies.for_forward(problem, dtype);
  const ListedSteps steps(problem, shape.tiling().of_mask(), call.context);

  PipelineLayout boxes = shape.pipeline(kK);
  if (problem.pages.present()) boxes.lines = std::gcd(boxes.lines, problem.pages.size.value());
  Parameters parameters{{Map(problem.q, problem.q_extents(), packed, shape.pipeline(kQ)),
                         Map(problem.k, problem.k_extents(), packed, boxes)},
                        problem,
                        {},
                        {},
                        steps.lists(),
                        boxes.lines,
                        shape.keys / boxes.lines,
                        problem.dot_cap()};

  std::optional<TransposedValues> transposed;
  if (shape.fp8) {
    transposed.emplace(problem, shape.dim, call.context);
    parameters.maps[kV] = Map(transposed->heads(), transposed->extents(), /*packed=*/false, shape.pipeline(kV));
  } else {
    parameters.maps[kV] = Map(problem.v, problem.v_extents(), packed, boxes);
  }

  const auto entries = static_cast<int>(tile_order(problem, shape.tiling()).count());
  auto& list = parameters.list;
  list.count = packed ? entries : 0;
  const gpu::Scratch scratch(call.context, {{list.drawn, packed ? 2 : 0}, {list.work_tiles, list.count}});
  if (packed) {
    list_work_tiles(problem, shape.tiling(), {}, parameters.list, call.context);
  } else {
    parameters.schedule = FixedSchedule(problem, shape, call.device.sm_count);
  }

  const int blocks = packed ? std::min(entries, call.device.sm_count) : parameters.schedule.blocks();
  gpu::launch(instance(tile, dtype),
              {static_cast<unsigned>(blocks), static_cast<unsigned>(shape.threads()), shape.shared_bytes()},
              call.context, parameters);
  copies.write_outputs_back();
}

}  // namespace ridgeline::ops::attention::sm90::forward
