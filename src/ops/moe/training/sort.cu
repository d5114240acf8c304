// A stable counting sort. An item is one key in one segment of the slots, so nothing is left to chance.
#include <algorithm>
#include <array>

#include "ops/moe/training/passes.h"
#include "ops/steps.cuh"
#include "ridgeline/error.h"
#include "runtime/cuda/device.h"
#include "runtime/cuda/scratch.h"
#include "runtime/text.h"

namespace ridgeline::ops::moe::training {
namespace {

constexpr int kBatch = 8;  // of a lane's loads

// A slot's key is its expert, or `experts` if it names none.
struct Segments {
  const int* ids;
  int slots;
  int experts;
  int count;
  int length;
  int* below;  // [experts + 2, count]: how many of a segment's keys are smaller than each

  // Past the last slot it is larger than any.
  RIDGELINE_HOST_DEVICE int key_of(int slot) const {
    const int id = ids[std::min(slot, slots - 1)];
    if (slot >= slots) return experts + 1;
    return id >= 0 && id < experts ? id : experts;
  }

  template <class Lanes, class Visit>
  RIDGELINE_HOST_DEVICE void for_each_batch(int segment, Lanes lanes, Visit visit) const {
    const int end = std::min((segment + 1) * length, slots);
    for (int first = segment * length; first < end; first += kBatch * Lanes::kCount) {
      std::array<int, kBatch> keys;
      for (int i = 0; i < kBatch; ++i) keys[i] = key_of(first + (i * Lanes::kCount) + lanes.index);
      visit(first + lanes.index, keys);
    }
  }
};

struct CountKeys {
  Segments segments;

  RIDGELINE_HOST_DEVICE std::int64_t items() const { return (segments.experts + 2) * segments.count; }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    const int limit = static_cast<int>(item) / segments.count;
    int below = 0;
    segments.for_each_batch(static_cast<int>(item) % segments.count, lanes, [&](int /*first*/, const auto& keys) {
      for (const int key : keys) below += key < limit ? 1 : 0;
    });
    below = Lanes::sum(below);
    if (lanes.index == 0) segments.below[item] = below;
  }
};

struct PlaceSlots {
  Segments segments;
  int choices;
  const float* weights;
  int* tokens;
  float* factors;
  int* places;
  int* ends;

  RIDGELINE_HOST_DEVICE std::int64_t items() const { return (segments.experts + 1) * segments.count; }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    const int key = static_cast<int>(item) / segments.count;
    const int segment = static_cast<int>(item) % segments.count;
    int row = 0;
    for (int other = lanes.index; other < segments.count; other += Lanes::kCount)
      row += segments.below[((key + (other < segment ? 1 : 0)) * segments.count) + other];
    row = Lanes::sum(row);
    segments.for_each_batch(segment, lanes, [&](int first, const auto& keys) {
      std::array<float, kBatch> own;
      for (int i = 0; i < kBatch; ++i) own[i] = keys[i] == key ? weights[first + (i * Lanes::kCount)] : 0;
      for (int i = 0; i < kBatch; ++i) {
        const int slot = first + (i * Lanes::kCount);
        const int place = row + lanes.count_before(keys[i] == key);
        row += Lanes::count(keys[i] == key);
        if (keys[i] != key) continue;
        tokens[place] = slot / choices;
        factors[place] = own[i];
        places[slot] = key < segments.experts ? place : -1;
      }
    });
    if (segment == segments.count - 1 && key < segments.experts && lanes.index == 0) ends[key] = row;
  }
};

struct SumParts {
  std::int64_t slots;
  std::int64_t parts;
  const float* by_row;
  const int* places;
  float* out;

  RIDGELINE_HOST_DEVICE std::int64_t items() const { return ceil_div(slots, WarpLanes::kCount); }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    const std::int64_t end = std::min((item + 1) * WarpLanes::kCount, slots);
    for (std::int64_t slot = (item * WarpLanes::kCount) + lanes.index; slot < end; slot += Lanes::kCount) {
      const int place = places[slot];
      float sum = 0;
      for (std::int64_t part = 0; part < (place < 0 ? 0 : parts); ++part) sum += by_row[(part * slots) + place];
      out[slot] = sum;
    }
  }
};

}  // namespace

void sort(const Context& context, const Sorted& out, const TensorView& ids, const TensorView& weights) {
  if (ids.element_count() > 1 << 30 || out.ends.element_count() > 1 << 16) {
    fail<InvalidArgument>("moe_experts: expert_ids is ", ids.shape(), " for ", out.ends.element_count(),
                          " experts; it takes up to 2^30 choices among 65536");
  }
  gpu::supported_facts_of(context);
  const gpu::DeviceGuard guard(context.device);
  constexpr int kMostSegments = 32;
  constexpr int kStep = kBatch * WarpLanes::kCount;
  const auto slots = static_cast<int>(ids.element_count());
  const int length = round_up(std::max(ceil_div(slots, kMostSegments), 1), kStep);
  Segments segments{.ids = static_cast<const int*>(ids.data()),
                    .slots = slots,
                    .experts = static_cast<int>(out.ends.element_count()),
                    .count = std::max(ceil_div(slots, length), 1),
                    .length = length,
                    .below = nullptr};
  const gpu::Scratch scratch(context, {{segments.below, CountKeys{segments}.items()}});
  run_or_launch(CountKeys{segments}, length / kStep, context);
  run_or_launch(PlaceSlots{segments, static_cast<int>(ids.shape()[1]), static_cast<const float*>(weights.data()),
                           static_cast<int*>(out.tokens.data()), static_cast<float*>(out.factors.data()),
                           static_cast<int*>(out.places.data()), static_cast<int*>(out.ends.data())},
                length / kStep, context);
}

void unsort(const Context& context, const TensorView& out, const TensorView& parts, const TensorView& places) {
  gpu::supported_facts_of(context);
  const gpu::DeviceGuard guard(context.device);
  run_or_launch(SumParts{out.element_count(), parts.shape()[0], static_cast<const float*>(parts.data()),
                         static_cast<const int*>(places.data()), static_cast<float*>(out.data())},
                1, context);
}

}  // namespace ridgeline::ops::moe::training
