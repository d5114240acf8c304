#include "ops/attention/check/masks.h"

#include <limits>
#include <string_view>

#include "runtime/elements.h"

namespace ridgeline::workloads {
namespace {

constexpr std::int64_t kTileQueries = 192;
constexpr std::int64_t kTileKeys = 128;

enum class Entry : std::uint8_t { hidden, clear, biased };

bool spans(const MaskSpec& spec, int dimension) {
  return spec.spans.find(std::string_view("bhqk")[dimension]) != std::string::npos;
}

Dims stored_shape(const MaskSpec& spec, Dims scores) {
  for (int i = 0; i < scores.size(); ++i) {
    if (!spans(spec, i)) scores[i] = 1;
  }
  return scores;
}

Entry entry_at(Hidden hidden, const Dims& at, std::uint64_t chance, const Dims& scores) {
  const std::int64_t shift = at[0] + at[1];
  const std::int64_t band = at[2] / kTileQueries;
  const std::int64_t column = at[3] / kTileKeys;
  const auto hide_if = [](bool condition, Entry otherwise) { return condition ? Entry::hidden : otherwise; };
  const Entry scattered = hide_if(chance % 3 == 0, Entry::biased);
  const bool rare = chance % 9000 == 0 || (at[2] == scores[2] - 1 && at[3] == scores[3] - 1);
  switch (hidden) {
    case Hidden::nothing:
      return Entry::biased;
    case Hidden::scattered:
      return scattered;
    case Hidden::few:
      return hide_if(rare, Entry::clear);
    case Hidden::most:
      return hide_if(!rare, Entry::clear);
    case Hidden::tiles: {
      const std::int64_t diagonal = (shift + band + column) % 3;
      return hide_if(diagonal == 0, diagonal == 1 ? scattered : Entry::clear);
    }
    case Hidden::rows:
      return hide_if(at[2] % 7 == 3 || (shift + band) % 2 == 1, scattered);
    case Hidden::columns:
      return hide_if((shift + column) % 2 == 0, scattered);
    case Hidden::padding: {
      const std::int64_t padding = scores[3] * ((at[0] + 2) % 3) / 3;
      return hide_if(at[3] < padding || at[3] > at[2] + scores[3] - scores[2], Entry::clear);
    }
    case Hidden::everything:
      break;
  }
  return Entry::hidden;
}

double penalty_of(const MaskSpec& spec) {
  if (!spec.added()) return 0;
  if (spec.penalty == Penalty::infinite) return -std::numeric_limits<double>::infinity();
  if (spec.dtype == DType::fp16) return -65504;  // it holds no billion
  if (spec.penalty == Penalty::billion) return -1e9;
  return spec.dtype == DType::bf16 ? -0x1.FEp127 : std::numeric_limits<float>::lowest();
}

}  // namespace

Dims in_four_dimensions(const Dims& shape) {
  Dims whole{1, 1, 1, 1};
  for (int i = 1; i <= shape.size(); ++i) whole[-i] = shape[-i];
  return whole;
}

TensorSpec mask_tensor(const MaskSpec& spec, const Dims& scores) {
  const Dims stored = stored_shape(spec, scores);
  const Dims strides = strides_of(stored, spec.layout);
  TensorSpec tensor{"attn_mask", spec.dtype, {}, {.misalignment = spec.layout.misalignment}};
  for (int i = 0; i < scores.size(); ++i) {
    if (tensor.shape.empty() && !spans(spec, i) && !spec.expanded) continue;
    tensor.shape.push_back(spec.expanded ? scores[i] : stored[i]);
    tensor.layout.strides.push_back(spec.expanded && !spans(spec, i) ? 0 : strides[i]);
  }
  return tensor;
}

void draw_mask(GuardedTensor& mask, const MaskSpec& spec, const Dims& scores) {
  if (mask.element_count() == 0) return;
  const Dims shape = stored_shape(spec, scores);
  const Dims strides = in_four_dimensions(mask.strides());
  const double penalty = penalty_of(spec);
  with_element_type(spec.dtype, [&]<class Element>(std::type_identity<Element>) {
    Element* const elements = mask.host_data<Element>();
    for (std::int64_t index = 0; index < shape[0] * shape[1] * shape[2] * shape[3]; ++index) {
      Dims at = shape;
      std::int64_t offset = 0;
      for (std::int64_t rest = index, i = 3; i >= 0; rest /= shape[i--]) {
        at[i] = rest % shape[i];
        offset += at[i] * strides[i];
      }
      const std::uint64_t chance = scramble(static_cast<std::uint64_t>(index));
      const Entry entry = entry_at(spec.hidden, at, chance, scores);
      if (entry == Entry::biased && spec.added()) continue;
      // Any byte but zero shows a key.
      const double shown = entry == Entry::biased ? 1U << ((chance >> 32U) % 8) : static_cast<double>(!spec.added());
      elements[offset] = static_cast<Element>(entry == Entry::hidden ? penalty : shown);
    }
  });
  mask.upload();
}

}  // namespace ridgeline::workloads
