// Puts a new token's heads through their norm and rope. Loads are apart from the rest, since latency is the whole cost.
#pragma once

#include "ops/attention/decode/append.h"
#include "runtime/elements.h"
#include "runtime/quick_math.h"

namespace ridgeline::ops::attention::decode {

template <class T>
struct HeadRows {
  T* data;
  std::int64_t batch_stride;
  std::int64_t head_stride;

  static HeadRows of(const std::optional<TensorView>& view) {
    return view ? HeadRows{static_cast<T*>(view->data()), view->strides()[0], view->strides()[1]} : HeadRows{};
  }
  RIDGELINE_HOST_DEVICE T* at(int sequence, int head) const {
    return data + (sequence * batch_stride) + (head * head_stride);
  }
};

// NewHeads, as a kernel sees them.
template <class T>
struct HeadRecipe {
  HeadRows<T> x, out, cos, sin;
  const T* weight;
  std::int64_t row_stride;
  int heads, dim, capacity, turned;  // columns
  float eps, weight_offset;
  bool interleaved, own_angles;

  static HeadRecipe of(const NewHeads& heads) {
    const Dims& shape = heads.out.shape();
    return {HeadRows<T>::of(heads.x),
            HeadRows<T>::of(heads.out),
            HeadRows<T>::of(heads.cos),
            HeadRows<T>::of(heads.sin),
            heads.weight ? static_cast<const T*>(heads.weight->data()) : nullptr,
            heads.out.strides()[2],
            static_cast<int>(shape[1]),
            static_cast<int>(shape[3]),
            static_cast<int>(shape[2]),
            static_cast<int>(heads.rotary_dim),
            heads.eps,
            heads.weight_offset,
            heads.interleaved,
            heads.cos && heads.cos->shape()[2] == heads.rotary_dim};
  }

  RIDGELINE_HOST_DEVICE void store(int sequence, int head, int row, int column, T value) const {
    if (row >= 0 && row < capacity) out.at(sequence, head)[(row * row_stride) + column] = value;
  }
};

// One head of up to kDim columns, of which each lane has some.
template <class T, int kDim, class Lanes>
class NewHead {
 public:
  // Loads all but x.
  RIDGELINE_HOST_DEVICE NewHead(const HeadRecipe<T>& recipe, int sequence, int head, Lanes lanes)
      : recipe_(recipe), x_(recipe.x.at(sequence, head)), lanes_(lanes) {
    for (int i = 0; i < kColumns; ++i) {
      const int column = column_of(i);
      const int pair = recipe.interleaved ? column / 2 : std::min(column, partner(column));
      if (column < recipe.dim && recipe.weight != nullptr) values_[i].own_weight = recipe.weight[column];
      if (column < recipe.turned && recipe.weight != nullptr) values_[i].other_weight = recipe.weight[partner(column)];
      if (column < recipe.turned) values_[i].cos = recipe.cos.at(sequence, head)[recipe.own_angles ? column : pair];
      if (column < recipe.turned) values_[i].sin = recipe.sin.at(sequence, head)[recipe.own_angles ? column : pair];
    }
  }

  RIDGELINE_HOST_DEVICE void load() {
    for (int i = 0; i < kColumns; ++i) {
      if (column_of(i) < recipe_.dim) values_[i].own = x_[column_of(i)];
      if (column_of(i) < recipe_.turned) values_[i].other = x_[partner(column_of(i))];
    }
  }

  // Calls store(column, value).
  template <class Store>
  RIDGELINE_HOST_DEVICE void finish(Store store) const {
    float scale = 1;
    float offset = 1;
    if (recipe_.weight != nullptr) {
      float squares = 0;
      for (const Values& one : values_) squares += static_cast<float>(one.own) * static_cast<float>(one.own);
      scale = inverse_sqrt((lanes_.sum(squares) * quick_reciprocal(static_cast<float>(recipe_.dim))) + recipe_.eps);
      offset = recipe_.weight_offset;
    }
    const auto normed = [&](T x, T weight) {
      return static_cast<float>(x) * scale * (static_cast<float>(weight) + offset);
    };
    for (int i = 0; i < kColumns; ++i) {
      const int column = column_of(i);
      const auto& [own, other, own_weight, other_weight, cos, sin] = values_[i];
      float result = normed(own, own_weight);
      const float turned = normed(other, other_weight) * static_cast<float>(sin);
      if (column < recipe_.turned)
        result = fmaf(result, static_cast<float>(cos), partner(column) > column ? -turned : turned);
      if (column < recipe_.dim) store(column, static_cast<T>(result));
    }
  }

 private:
  static constexpr int kColumns = kDim / Lanes::kCount;
  struct Values {
    T own, other, own_weight, other_weight, cos, sin;
  };

  RIDGELINE_HOST_DEVICE int column_of(int i) const { return (i * Lanes::kCount) + lanes_.index; }
  RIDGELINE_HOST_DEVICE int partner(int column) const {
    const int pairs = recipe_.turned / 2;
    return recipe_.interleaved ? column ^ 1 : column + (column < pairs ? pairs : -pairs);
  }

  const HeadRecipe<T>& recipe_;
  const T* x_;
  Lanes lanes_;
  Values values_[kColumns] = {};
};

}  // namespace ridgeline::ops::attention::decode
