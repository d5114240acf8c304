// The op as steps of ops/steps.h.
//
// A team of lanes holds a head. A lane has the same piece of each half of it, so that it holds both elements of its
// pairs. A team takes some heads of one token, which share their angles.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernel/rowwise/problem.h"
#include "kernel/vector_access.cuh"
#include "ops/norm_rope/kernels.h"
#include "runtime/elements.h"
#include "runtime/quick_math.h"

namespace ridgeline::ops::norm_rope {

constexpr int kWidth = 8;  // of a piece

template <int kCount, class Visit>
RIDGELINE_HOST_DEVICE void repeat(Visit visit) {
#ifdef __CUDA_ARCH__
#pragma unroll
#endif
  for (int i = 0; i < kCount; ++i) visit(i);
}

// One access. On a card it stays in words until it is used, since unpacking would wait for the load.
template <class T>
struct alignas(16) Piece {
#ifdef __CUDA_ARCH__
  gpu::Vector words;

  __device__ __forceinline__ float operator[](int i) const { return gpu::unpack<T>(words[i / 2], i % 2); }
  template <class Value>
  __device__ __forceinline__ static Piece of(Value value) {
    return {gpu::pack_vector<T>(value)};
  }
#else
  std::array<T, kWidth> elements;

  RIDGELINE_HOST_DEVICE float operator[](int i) const { return static_cast<float>(elements[i]); }
  template <class Value>
  RIDGELINE_HOST_DEVICE static Piece of(Value value) {
    Piece piece;
    repeat<kWidth>([&](int i) { piece.elements[i] = static_cast<T>(value(i)); });
    return piece;
  }
#endif
};

// [batch, length, heads, dim], or a table [batch, length, angles]. Its strides count pieces.
template <class T>
struct Rows {
  Piece<T>* data;
  std::int64_t batch_stride, token_stride, head_stride;

  static Rows of(const TensorView& view) {
    const auto stride = [&](int i) { return view.shape()[i] == 1 ? 0 : view.strides()[i] / kWidth; };
    return {static_cast<Piece<T>*>(view.data()), stride(0), stride(1), view.rank() == 4 ? stride(2) : 0};
  }
};

// What a team works on.
struct Place {
  int batch, token, first_head, end_head;
  bool is_real;  // past the last token a team repeats that one, and stores nothing

  template <class T>
  RIDGELINE_HOST_DEVICE Piece<T>* in(const Rows<T>& rows, int head = 0) const {
    return rows.data + (batch * rows.batch_stride) + (token * rows.token_stride) + (head * rows.head_stride);
  }
};

// A lane's share of a head. Piece p is in the half p % 2, and its partner is p ^ 1.
template <class T, int kDim, int kLanes>
struct Share {
  static constexpr int kHalf = kDim / 2 / kWidth;  // in pieces
  static constexpr int kTeam = std::min(kLanes, kHalf);
  static constexpr int kTeams = kLanes / kTeam;
  static constexpr int kPieces = 2 * kHalf / kTeam;
  using Pieces = std::array<Piece<T>, kPieces>;
  using Floats = std::array<std::array<float, kWidth>, kPieces>;

  int member;  // of its team

  RIDGELINE_HOST_DEVICE int index_of(int p, int half = kHalf) const {
    return member + (p / 2 * kTeam) + (p % 2 * half);
  }

  RIDGELINE_HOST_DEVICE Pieces load(const Piece<T>* row, int half = kHalf) const {
    Pieces pieces;
    repeat<kPieces>([&](int p) { pieces[p] = row[index_of(p, half)]; });
    return pieces;
  }

  template <class Value>
  RIDGELINE_HOST_DEVICE void store_if(bool wanted, Piece<T>* row, Value value) const {
    repeat<kPieces>([&](int p) {
      const auto piece = Piece<T>::of([&](int i) { return value(p, i); });
      if (wanted) row[index_of(p)] = piece;
    });
  }

  template <class Visit>
  RIDGELINE_HOST_DEVICE static void for_each(Visit visit) {
    repeat<kPieces>([&](int p) { repeat<kWidth>([&](int i) { visit(p, i); }); });
  }

  // Over the whole head.
  template <class Lanes, class Term>
  RIDGELINE_HOST_DEVICE static float mean(Term term) {
    float sum = 0;
    for_each([&](int p, int i) { sum += term(p, i); });
    return Lanes::sum_in_team(sum, kTeam) * (1.0F / kDim);
  }
};

// What both passes read. An item is a token for each team, and `heads_in_item` of its heads.
template <class T, int kDim>
struct Operands {
  Rows<T> x, out, cos, sin;
  const Piece<T>* weight;
  int tokens, length, token_groups, heads, heads_in_item, head_groups;
  int table_half;  // in pieces; it is zero if the halves share their angles
  float eps, weight_offset;

  RIDGELINE_HOST_DEVICE std::int64_t items() const { return std::int64_t{token_groups} * head_groups; }

  RIDGELINE_HOST_DEVICE Place place_of(std::int64_t item, int team, int teams) const {
    const int own = (static_cast<int>(item) / head_groups * teams) + team;
    const int token = std::min(own, tokens - 1);
    const int first = static_cast<int>(item) % head_groups * heads_in_item;
    return {token / length, token % length, first, std::min(first + heads_in_item, heads), own < tokens};
  }
};

// Each pass loads kBatch heads before it uses any, to keep memory busy. Past its last head a team repeats that one.
// The weight and the angles are read again for each batch, from the cache, since keeping them would cost registers.
template <class T, int kDim>
struct Forward : Operands<T, kDim> {
  static constexpr int kBatch = 4;
  static constexpr int kBlocksPerSm = 4;

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    using S = Share<T, kDim, Lanes::kCount>;
    const S share{lanes.index % S::kTeam};
    const Place place = this->place_of(item, lanes.index / S::kTeam, S::kTeams);
    RIDGELINE_KEEP_LOOP
    for (int first = place.first_head; first < place.end_head; first += kBatch) {
      std::array<typename S::Pieces, kBatch> xs;
      repeat<kBatch>([&](int h) { xs[h] = share.load(place.in(this->x, std::min(first + h, place.end_head - 1))); });
      const auto weight = share.load(this->weight);
      const auto cos = share.load(place.in(this->cos), this->table_half);
      const auto sin = share.load(place.in(this->sin), this->table_half);
      typename S::Floats own, other;  // the factors of an element and of its partner
      S::for_each([&](int p, int i) {
        own[p][i] = (weight[p][i] + this->weight_offset) * cos[p][i];
        other[p][i] = (weight[p ^ 1][i] + this->weight_offset) * (p % 2 == 0 ? -sin[p][i] : sin[p][i]);
      });
      repeat<kBatch>([&](int h) {
        const auto& x = xs[h];
        const float scale =
            inverse_sqrt(S::template mean<Lanes>([&](int p, int i) { return x[p][i] * x[p][i]; }) + this->eps);
        share.store_if(place.is_real && first + h < place.end_head, place.in(this->out, first + h),
                       [&](int p, int i) { return fmaf(x[p][i], own[p][i], x[p ^ 1][i] * other[p][i]) * scale; });
      });
    }
  }
};

template <class T, int kDim>
struct Backward : Operands<T, kDim> {
  static constexpr int kBatch = 2;
  static constexpr int kBlocksPerSm = kDim < 256 ? 3 : 2;  // as many as fit without a spill

  Rows<T> dy;
  float* sums;  // [items, kDim], each item's part of dweight; null if that is not wanted

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    using S = Share<T, kDim, Lanes::kCount>;
    const S share{lanes.index % S::kTeam};
    const Place place = this->place_of(item, lanes.index / S::kTeam, S::kTeams);
    typename S::Floats dweight{};
    RIDGELINE_KEEP_LOOP
    for (int first = place.first_head; first < place.end_head; first += kBatch) {
      std::array<typename S::Pieces, kBatch> xs, dys;
      repeat<kBatch>([&](int h) {
        const int head = std::min(first + h, place.end_head - 1);
        xs[h] = share.load(place.in(this->x, head));
        dys[h] = share.load(place.in(dy, head));
      });
      const auto weight = share.load(this->weight);
      const auto cos = share.load(place.in(this->cos), this->table_half);
      const auto sin = share.load(place.in(this->sin), this->table_half);
      repeat<kBatch>([&](int h) {
        const auto& x = xs[h];
        const bool is_real = place.is_real && first + h < place.end_head;
        const float scale =
            inverse_sqrt(S::template mean<Lanes>([&](int p, int i) { return x[p][i] * x[p][i]; }) + this->eps);
        const float counted_scale = is_real ? scale : 0;
        typename S::Floats weighted;
        S::for_each([&](int p, int i) {
          const float other = dys[h][p ^ 1][i] * sin[p ^ 1][i];
          const float dnormed = fmaf(dys[h][p][i], cos[p][i], p % 2 == 0 ? other : -other) * counted_scale;
          dweight[p][i] += dnormed * x[p][i];
          weighted[p][i] = dnormed * (weight[p][i] + this->weight_offset);
        });
        const float slope =
            S::template mean<Lanes>([&](int p, int i) { return weighted[p][i] * x[p][i]; }) * scale * scale;
        share.store_if(is_real, place.in(this->out, first + h),
                       [&](int p, int i) { return weighted[p][i] - (x[p][i] * slope); });
      });
    }
    if (sums == nullptr) return;
    S::for_each([&](int p, int i) { dweight[p][i] = Lanes::sum_over_teams(dweight[p][i], S::kTeam); });
    if (lanes.index >= S::kTeam) return;
    struct alignas(16) Sums {
      std::array<float, kWidth> values;
    };
    repeat<S::kPieces>([&](int p) { reinterpret_cast<Sums*>(sums + (item * kDim))[share.index_of(p)] = {dweight[p]}; });
  }
};

// Adds each run of kRun rows up into one, in a fixed order. The last fold has one run, and writes dweight.
template <int kDim>
struct Fold {
  static constexpr int kRun = 64;
  static constexpr int kColumns = 32;  // an item

  const float* sums;
  void* out;
  DType out_dtype;
  std::int64_t rows;

  RIDGELINE_HOST_DEVICE std::int64_t items() const { return ceil_div(rows, kRun) * (kDim / kColumns); }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    const std::int64_t run = item * kColumns / kDim;
    const int count = static_cast<int>(std::min<std::int64_t>(rows - (run * kRun), std::int64_t{kRun}));
    repeat<kColumns / Lanes::kCount>([&](int i) {
      const std::int64_t column = (item * kColumns % kDim) + (i * Lanes::kCount) + lanes.index;
      const float* first = sums + (run * kRun * kDim) + column;
      std::array<float, kRun> terms;
      repeat<kRun>([&](int row) { terms[row] = row < count ? first[row * std::int64_t{kDim}] : 0; });
      float sum = 0;
      repeat<kRun>([&](int row) { sum += terms[row]; });
      store_float(out, out_dtype, (run * kDim) + column, sum);
    });
  }
};

}  // namespace ridgeline::ops::norm_rope
