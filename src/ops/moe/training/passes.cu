#include <algorithm>
#include <array>

#include "ops/moe/problem.h"
#include "ops/moe/training/passes.h"
#include "ops/steps.cuh"
#include "runtime/cuda/device.h"

namespace ridgeline::ops::moe::training {
namespace {

// A dense matrix, kWidth elements at a time.
template <class T, int kWidth>
class Pieces {
 public:
  using Values = std::array<float, kWidth>;

  explicit Pieces(const TensorView& view)
      : data_(static_cast<Piece*>(view.data())), in_row_(view.shape()[1] / kWidth) {}

  RIDGELINE_HOST_DEVICE std::int64_t in_row() const { return in_row_; }

  RIDGELINE_HOST_DEVICE Values load(std::int64_t row, std::int64_t index) const {
    const Piece piece = data_[(row * in_row_) + index];
    Values values;
    for (int i = 0; i < kWidth; ++i) values[i] = static_cast<float>(piece.elements[i]);
    return values;
  }

  RIDGELINE_HOST_DEVICE void store(std::int64_t row, std::int64_t index, const Values& values) const {
    Piece piece;
    for (int i = 0; i < kWidth; ++i) piece.elements[i] = static_cast<T>(values[i]);
    data_[(row * in_row_) + index] = piece;
  }

 private:
  struct alignas(kWidth * sizeof(T)) Piece {
    T elements[kWidth];
  };

  Piece* data_;
  std::int64_t in_row_;
};

// The gates and linear parts of a piece of hidden values, which lie in two pieces.
template <class T, int kWidth>
class Pairs {
 public:
  using Values = std::array<float, kWidth>;
  struct Both {
    Values gates;
    Values linears;
  };

  Pairs(const TensorView& view, GateOrder order) : pieces_(view), interleaved_(order == GateOrder::interleaved) {}

  RIDGELINE_HOST_DEVICE Both load(std::int64_t row, std::int64_t index) const {
    const std::array<Values, 2> two{pieces_.load(row, place(index, 0)), pieces_.load(row, place(index, 1))};
    if (!interleaved_) return {two[0], two[1]};
    Both both;
    for (int i = 0; i < 2 * kWidth; ++i) (i % 2 == 0 ? both.gates : both.linears)[i / 2] = two[i / kWidth][i % kWidth];
    return both;
  }

  RIDGELINE_HOST_DEVICE void store(std::int64_t row, std::int64_t index, const Both& both) const {
    std::array<Values, 2> two{both.gates, both.linears};
    if (interleaved_) {
      for (int i = 0; i < 2 * kWidth; ++i)
        two[i / kWidth][i % kWidth] = (i % 2 == 0 ? both.gates : both.linears)[i / 2];
    }
    pieces_.store(row, place(index, 0), two[0]);
    pieces_.store(row, place(index, 1), two[1]);
  }

 private:
  RIDGELINE_HOST_DEVICE std::int64_t place(std::int64_t index, int half) const {
    return interleaved_ ? (2 * index) + half : index + (half * pieces_.in_row() / 2);
  }

  Pieces<T, kWidth> pieces_;
  bool interleaved_;
};

template <class T, int kWidth>
struct GateRows {
  std::int64_t rows;
  Pieces<T, kWidth> hidden;
  Pairs<T, kWidth> both;
  Swiglu swiglu;

  RIDGELINE_HOST_DEVICE std::int64_t items() const { return rows; }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t row, Lanes lanes) const {
    for (std::int64_t index = lanes.index; index < hidden.in_row(); index += Lanes::kCount) {
      auto pairs = both.load(row, index);
      for (int i = 0; i < kWidth; ++i) pairs.gates[i] = apply_gate(swiglu, pairs.gates[i], pairs.linears[i]);
      hidden.store(row, index, pairs.gates);
    }
  }
};

template <class T, int kWidth>
struct GateGradientRows {
  std::int64_t rows;
  Pairs<T, kWidth> dboth;
  Pieces<T, kWidth> weighted;
  float* dweights;
  Pieces<T, kWidth> dhidden;
  Pairs<T, kWidth> both;
  const float* weights;
  Swiglu swiglu;

  RIDGELINE_HOST_DEVICE std::int64_t items() const { return rows; }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t row, Lanes lanes) const {
    const float weight = weights[row];
    float product = 0;
    for (std::int64_t index = lanes.index; index < dhidden.in_row(); index += Lanes::kCount) {
      auto pairs = both.load(row, index);
      auto values = dhidden.load(row, index);
      for (int i = 0; i < kWidth; ++i) {
        const float hidden = apply_gate(swiglu, pairs.gates[i], pairs.linears[i]);
        product += hidden * values[i];
        differentiate_gate(swiglu, pairs.gates[i], pairs.linears[i], weight * values[i]);
        values[i] = weight * hidden;
      }
      dboth.store(row, index, pairs);
      weighted.store(row, index, values);
    }
    product = Lanes::sum(product);
    if (lanes.index == 0) dweights[row] = product;
  }
};

template <class T, int kWidth>
struct CombineRows {
  static constexpr int kPieces = 32;  // an item
  static constexpr int kBatch = 4;    // of rows that are loaded together

  std::int64_t tokens;
  std::int64_t choices;
  Pieces<T, kWidth> out;
  Pieces<T, kWidth> rows;
  const int* places;
  const float* weights;

  RIDGELINE_HOST_DEVICE std::int64_t in_token() const { return ceil_div(out.in_row(), kPieces); }
  RIDGELINE_HOST_DEVICE std::int64_t items() const { return tokens * in_token(); }

  RIDGELINE_HOST_DEVICE std::array<float, kWidth> sum_of(std::int64_t token, std::int64_t index) const {
    std::array<float, kWidth> sums{};
    const std::int64_t end = (token + 1) * choices;
    for (std::int64_t first = token * choices; first < end; first += kBatch) {
      std::array<int, kBatch> chosen;
      std::array<std::array<float, kWidth>, kBatch> values;
      for (int j = 0; j < kBatch; ++j) chosen[j] = first + j < end ? places[first + j] : -1;
      for (int j = 0; j < kBatch; ++j) values[j] = rows.load(chosen[j] < 0 ? 0 : chosen[j], index);
      for (int j = 0; j < kBatch; ++j) {
        const float weight = chosen[j] < 0 || weights == nullptr ? 1 : weights[first + j];
        for (int i = 0; i < kWidth; ++i) sums[i] = chosen[j] < 0 ? sums[i] : fmaf(weight, values[j][i], sums[i]);
      }
    }
    return sums;
  }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    const std::int64_t token = item / in_token();
    const std::int64_t first = item % in_token() * kPieces;
    for (int i = lanes.index; i < kPieces && first + i < out.in_row(); i += Lanes::kCount)
      out.store(token, first + i, sum_of(token, first + i));
  }
};

// Runs make(type, width) as a step, in vectors if the output's rows are whole ones. The tensors are newly allocated,
// and so aligned.
template <class Make>
void run(const Context& context, const TensorView& out, Make make) {
  gpu::supported_facts_of(context);
  const gpu::DeviceGuard guard(context.device);
  with_float_type(out.dtype(), [&]<class T>(std::type_identity<T> type) {
    constexpr int kVector = 16 / sizeof(T);
    if (out.shape()[1] % kVector == 0)
      return run_or_launch(make(type, std::integral_constant<int, kVector>{}), 8, context);
    run_or_launch(make(type, std::integral_constant<int, 1>{}), 8, context);
  });
}

}  // namespace

void gate(const Context& context, const TensorView& hidden, const TensorView& both, const Gate& gate) {
  run(context, hidden, [&]<class T, int kWidth>(std::type_identity<T>, std::integral_constant<int, kWidth>) {
    return GateRows<T, kWidth>{hidden.shape()[0], Pieces<T, kWidth>(hidden), {both, gate.order}, gate.swiglu};
  });
}

void gate_backward(const Context& context, const GateGradients& out, const TensorView& dhidden, const TensorView& both,
                   const TensorView& weights, const Gate& gate) {
  run(context, out.weighted, [&]<class T, int kWidth>(std::type_identity<T>, std::integral_constant<int, kWidth>) {
    return GateGradientRows<T, kWidth>{both.shape()[0],
                                       {out.dboth, gate.order},
                                       Pieces<T, kWidth>(out.weighted),
                                       static_cast<float*>(out.dweights.data()),
                                       Pieces<T, kWidth>(dhidden),
                                       {both, gate.order},
                                       static_cast<const float*>(weights.data()),
                                       gate.swiglu};
  });
}

void combine(const Context& context, const TensorView& out, const TensorView& rows, const TensorView& places,
             const std::optional<TensorView>& weights) {
  run(context, out, [&]<class T, int kWidth>(std::type_identity<T>, std::integral_constant<int, kWidth>) {
    return CombineRows<T, kWidth>{places.shape()[0],
                                  places.shape()[1],
                                  Pieces<T, kWidth>(out),
                                  Pieces<T, kWidth>(rows),
                                  static_cast<const int*>(places.data()),
                                  weights ? static_cast<const float*>(weights->data()) : nullptr};
  });
}

}  // namespace ridgeline::ops::moe::training
