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

constexpr int kBatch = 16;  // of a lane's loads

// A slot's key is its expert, or `experts` if it names none.
struct Segments {
  const int* ids;
  int id_stride;
  int first_expert;
  int experts;
  int slots;
  int count;
  int length;
  int* below = nullptr;  // [experts + 2, count]: how many of a segment's keys are smaller than each

  // Calls visit(slot, key) for all lanes together. Past the last slot the key is larger than any.
  template <class Lanes, class Visit>
  RIDGELINE_HOST_DEVICE void for_each(int segment, Lanes lanes, Visit visit) const {
    const int end = std::min((segment + 1) * length, slots);
    for (int start = segment * length; start < end; start += kBatch * Lanes::kCount) {
      const int first = start + lanes.index;
      const int* const own = ids + (std::int64_t{first} * id_stride);
      const auto key_of = [&](int i) {
        const unsigned expert = static_cast<unsigned>(own[i * Lanes::kCount * id_stride]) - first_expert;
        return static_cast<int>(std::min<unsigned>(expert, experts));
      };
      std::array<int, kBatch> keys;
      if (end - start >= kBatch * Lanes::kCount) {
        for (int i = 0; i < kBatch; ++i) keys[i] = key_of(i);
      } else {
        for (int i = 0; i < kBatch; ++i) keys[i] = end - first > i * Lanes::kCount ? key_of(i) : experts + 1;
      }
      for (int i = 0; i < kBatch; ++i) visit(first + (i * Lanes::kCount), keys[i]);
    }
  }
};

// In both steps neighbouring items read one segment, which they then find in L1.
struct CountKeys {
  Segments segments;

  RIDGELINE_HOST_DEVICE std::int64_t items() const { return std::int64_t{segments.experts + 2} * segments.count; }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    const int limit = static_cast<int>(item) % (segments.experts + 2);
    const int segment = static_cast<int>(item) / (segments.experts + 2);
    int below = 0;
    segments.for_each(segment, lanes, [&](int /*slot*/, int key) { below += key < limit ? 1 : 0; });
    below = Lanes::sum(below);
    if (lanes.index == 0) segments.below[(limit * segments.count) + segment] = below;
  }
};

struct PlaceSlots {
  static constexpr int kBlocksPerSm = 7;

  Segments segments;
  int choices;
  const float* weights;
  int* tokens;
  float* factors;
  int* places;
  int* ends;

  RIDGELINE_HOST_DEVICE std::int64_t items() const { return std::int64_t{segments.experts + 1} * segments.count; }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    const int key = static_cast<int>(item) % (segments.experts + 1);
    const int segment = static_cast<int>(item) / (segments.experts + 1);
    int begin = 0;
    for (int other = lanes.index; other < segments.count; other += Lanes::kCount)
      begin += segments.below[((key + (other < segment ? 1 : 0)) * segments.count) + other];
    begin = Lanes::sum(begin);
    int end = begin;
    segments.for_each(segment, lanes, [&](int slot, int own) {
      const int count = Lanes::count(own == key);
      if (count == 0) return;
      const int row = end + lanes.count_before(own == key);
      if (own == key) tokens[row] = slot;  // until the loop below
      end += count;
    });
    Lanes::sync();
    for (int row = begin + lanes.index; row < end; row += Lanes::kCount) {
      const int slot = tokens[row];
      tokens[row] = slot / choices;
      places[slot] = key < segments.experts ? row : -1;
      if (factors != nullptr) factors[row] = weights[slot];
    }
    if (segment == segments.count - 1 && key < segments.experts && lanes.index == 0) ends[key] = end;
  }
};

struct Unsort {
  std::int64_t slots;
  const float* by_row;
  const int* places;
  float* out;

  RIDGELINE_HOST_DEVICE std::int64_t items() const { return ceil_div(slots, WarpLanes::kCount); }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    const std::int64_t end = std::min((item + 1) * WarpLanes::kCount, slots);
    for (std::int64_t slot = (item * WarpLanes::kCount) + lanes.index; slot < end; slot += Lanes::kCount) {
      out[slot] = places[slot] < 0 ? 0 : by_row[places[slot]];
    }
  }
};

}  // namespace

void sort(const Context& context, const Sorted& out, const Slots& given) {
  const auto& [ids, stride, weights, first_expert] = given;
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
                    .id_stride = stride,
                    .first_expert = first_expert,
                    .experts = static_cast<int>(out.ends.element_count()),
                    .slots = slots,
                    .count = std::max(ceil_div(slots, length), 1),
                    .length = length};
  const gpu::Scratch scratch(context, {{segments.below, CountKeys{segments}.items()}});
  run_or_launch(CountKeys{segments}, length / kStep, context);
  run_or_launch(PlaceSlots{segments, static_cast<int>(ids.shape()[1]), weights, static_cast<int*>(out.tokens.data()),
                           static_cast<float*>(out.factors.data()), static_cast<int*>(out.places.data()),
                           static_cast<int*>(out.ends.data())},
                length / kStep, context);
}

void unsort(const Context& context, const TensorView& out, const TensorView& by_row, const TensorView& places) {
  gpu::supported_facts_of(context);
  const gpu::DeviceGuard guard(context.device);
  run_or_launch(Unsort{out.element_count(), static_cast<const float*>(by_row.data()),
                       static_cast<const int*>(places.data()), static_cast<float*>(out.data())},
                1, context);
}

}  // namespace ridgeline::ops::moe::training
