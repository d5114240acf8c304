#include <array>

#include "kernel/epilogue/activations.h"
#include "ops/fp8/conversions.h"
#include "ops/fp8/rounding.cuh"
#include "ops/mxfp4/format.h"
#include "ops/steps.cuh"
#include "runtime/elements.h"

namespace ridgeline::ops::fp8 {
namespace {

using mxfp4::magnitude_bits;

template <class T, int kCount>
struct alignas(kCount * sizeof(T)) Piece {
  T elements[kCount];
};

template <class T>
struct Strided {
  explicit Strided(const std::optional<TensorView>& view)
      : data(view ? static_cast<T*>(view->data()) : nullptr),
        row_stride(view ? view->strides()[0] : 0),
        column_stride(view ? view->strides()[1] : 0) {}

  RIDGELINE_HOST_DEVICE T& at(std::int64_t row, std::int64_t column) const {
    return data[(row * row_stride) + (column * column_stride)];
  }
  template <int kCount>
  RIDGELINE_HOST_DEVICE Piece<T, kCount>& piece(std::int64_t row, std::int64_t column) const {
    return reinterpret_cast<Piece<T, kCount>&>(at(row, column));
  }

  T* data;
  std::int64_t row_stride;
  std::int64_t column_stride;
};

bool is_in_pieces(const TensorView& view, int count) {
  const std::int64_t elements = (reinterpret_cast<std::intptr_t>(view.data()) / size_of(view.dtype())) |
                                (view.shape()[0] > 1 ? view.strides()[0] : 0) | view.shape()[1];
  return view.strides()[1] == 1 && elements % count == 0;
}

template <class T>
struct Quantizing {
  Strided<__nv_fp8_e4m3> values;
  Strided<float> scales;
  Strided<T> x;
  std::int64_t rows;
  std::int64_t columns;
};

// An item is a block.
template <class T>
struct QuantizeBlocks : Quantizing<T> {
  Fp8Block block;

  RIDGELINE_HOST_DEVICE std::int64_t across() const { return ceil_div(this->columns, block.columns); }
  RIDGELINE_HOST_DEVICE std::int64_t items() const { return ceil_div(this->rows, block.rows) * across(); }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    const std::int64_t top = item / across() * block.rows;
    const std::int64_t left = item % across() * block.columns;
    const auto for_each = [&](auto visit) {
      for (std::int64_t row = top; row < std::min(top + block.rows, this->rows); ++row) {
        const std::int64_t end = std::min(left + block.columns, this->columns);
        for (std::int64_t column = left + lanes.index; column < end; column += Lanes::kCount)
          visit(static_cast<float>(this->x.at(row, column)), this->values.at(row, column));
      }
    };
    int peak = 0;
    for_each([&](float x, __nv_fp8_e4m3& /*value*/) { peak = std::max(peak, magnitude_bits(x)); });
    const float scale = scale_for(lanes.max(peak));
    if (lanes.index == 0) this->scales.at(item / across(), item % across()) = scale;
    for_each([&](float x, __nv_fp8_e4m3& value) { value = __nv_fp8_e4m3(x / scale); });
  }
};

// The same for blocks of 1 x 128, at the rate of a card's memory. An item is a few of one row's.
template <class T, bool kGated = false>
struct QuantizeTokens : Quantizing<T> {
  Strided<T> up{std::nullopt};  // times which the silu of x is what is rounded

  static constexpr int kPiece = 4;
  static constexpr int kBlock = kPiece * WarpLanes::kCount;
  static constexpr int kRun = 8;

  RIDGELINE_HOST_DEVICE std::int64_t across() const { return ceil_div(this->columns, kRun * kBlock); }
  RIDGELINE_HOST_DEVICE std::int64_t items() const { return this->rows * across(); }

  __device__ __forceinline__ void operator()(std::int64_t item, WarpLanes lanes) const {
    const std::int64_t row = item / across();
    const std::int64_t first = item % across() * kRun;
    const auto column_of = [&](int i) { return ((first + i) * kBlock) + (kPiece * lanes.index); };
    Piece<T, kPiece> pieces[kRun] = {};
    Piece<T, kPiece> ups[kRun] = {};
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (column_of(i) < this->columns) pieces[i] = this->x.template piece<kPiece>(row, column_of(i));
      if (kGated && column_of(i) < this->columns) ups[i] = up.template piece<kPiece>(row, column_of(i));
    }
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      const auto x = [&](int j) { return static_cast<float>(pieces[i].elements[j]); };
#pragma unroll
      for (int j = 0; kGated && j < kPiece; ++j)
        pieces[i].elements[j] = static_cast<T>(silu(x(j)).value * static_cast<float>(ups[i].elements[j]));
      int peak = 0;
#pragma unroll
      for (int j = 0; j < kPiece; ++j) peak = max(peak, magnitude_bits(x(j)));
      const float scale = scale_for(WarpLanes::max(peak));
      if (column_of(i) >= this->columns) continue;
      if (lanes.index == 0) this->scales.at(row, first + i) = scale;
      reinterpret_cast<std::uint32_t&>(this->values.at(row, column_of(i))) = round_four(x, 0, scale);
    }
  }
};

// An item is a run of one row's pieces.
template <class To, class From, int kPiece>
struct Widen {
  static constexpr int kRun = 128 * kPiece;

  Strided<To> out;
  Strided<From> values;
  Strided<float> scales;
  std::int64_t rows;
  std::int64_t columns;
  Fp8Block block;

  RIDGELINE_HOST_DEVICE std::int64_t items() const { return rows * ceil_div(columns, kRun); }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    const std::int64_t row = item / ceil_div(columns, kRun);
    const std::int64_t first = item % ceil_div(columns, kRun) * kRun;
    const std::int64_t end = std::min(first + kRun, columns);
    const std::int64_t block_row = row / block.rows;
    for (std::int64_t column = first + (kPiece * lanes.index); column < end; column += kPiece * Lanes::kCount) {
      const Piece<From, kPiece> from = values.template piece<kPiece>(row, column);
      const float scale = scales.data == nullptr ? 1 : scales.at(block_row, column / block.columns);
      Piece<To, kPiece> to;
      for (int i = 0; i < kPiece; ++i) to.elements[i] = static_cast<To>(static_cast<float>(from.elements[i]) * scale);
      out.template piece<kPiece>(row, column) = to;
    }
  }
};

}  // namespace

void quantize(const Context& context, const Fp8View& out, const TensorView& x, Fp8Block block) {
  with_float_type(x.dtype(), [&]<class T>(std::type_identity<T>) {
    using Tokens = QuantizeTokens<T>;
    const Quantizing<T> tensors{Strided<__nv_fp8_e4m3>(out.values), Strided<float>(out.scales), Strided<T>(x),
                                x.shape()[0], x.shape()[1]};
    if (context.device.kind == Device::Kind::cuda && block.rows == 1 && block.columns == Tokens::kBlock &&
        is_in_pieces(x, Tokens::kPiece) && is_in_pieces(out.values, Tokens::kPiece)) {
      return launch_step(Tokens{tensors}, context);
    }
    run_or_launch(QuantizeBlocks<T>{tensors, block}, static_cast<int>(std::min<std::int64_t>(block.rows, 4096)),
                  context);
  });
}

void quantize_gated(const Context& context, const Fp8View& out, const TensorView& gate, const TensorView& up) {
  const auto run = [&]<class T>(T /*type*/) {
    const Quantizing<T> tensors{Strided<__nv_fp8_e4m3>(out.values), Strided<float>(out.scales), Strided<T>(gate),
                                gate.shape()[0], gate.shape()[1]};
    launch_step(QuantizeTokens<T, /*kGated=*/true>{tensors, Strided<T>(up)}, context);
  };
  gate.dtype() == DType::fp16 ? run(__half{}) : run(__nv_bfloat16{});
}

void widen(const Context& context, const TensorView& out, const TensorView& values,
           const std::optional<TensorView>& scales, Fp8Block block) {
  const auto run = [&]<class To, class From, int kPiece>() {
    run_or_launch(Widen<To, From, kPiece>{Strided<To>(out), Strided<From>(values), Strided<float>(scales),
                                          out.shape()[0], out.shape()[1], block},
                  kPiece, context);
  };
  with_float_type(out.dtype(), [&]<class To>(std::type_identity<To>) {
    constexpr int kPiece = 16 / sizeof(To);
    if (values.dtype() == DType::e5m2) return run.template operator()<To, __nv_fp8_e5m2, 1>();
    if (values.dtype() != DType::e4m3) {
      return with_float_type(values.dtype(),
                             [&]<class From>(std::type_identity<From>) { run.template operator()<To, From, 1>(); });
    }
    if (is_in_pieces(out, kPiece) && is_in_pieces(values, kPiece) && block.columns % kPiece == 0)
      return run.template operator()<To, __nv_fp8_e4m3, kPiece>();
    run.template operator()<To, __nv_fp8_e4m3, 1>();
  });
}

}  // namespace ridgeline::ops::fp8
