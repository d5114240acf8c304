// A warp's attention of up to 16 queries to one tile of keys after another, on mma.sync.
#pragma once

#include "kernel/arch/sm80/mma.cuh"
#include "kernel/vector_access.cuh"
#include "ops/attention/decode/gathered_tile.cuh"
#include "ops/attention/decode/results.cuh"

namespace ridgeline::ops::attention::decode {

// A lane has two rows, its upper and its lower `half`, and of each a pair in every 8 columns.
template <class Element, int kDim, int kKeys>
class QueryTile {
 public:
  __device__ __forceinline__ QueryTile(const Problem& problem, const QueryRows& rows, int sequence, const Mask& mask)
      : problem_(problem),
        rows_(rows),
        sequence_(sequence),
        seen_{mask.seen_by(rows[row_of(0)].token), mask.seen_by(rows[row_of(1)].token)} {}

  __device__ __forceinline__ void attend(GatheredTile<kTileRows, kDim> q_tile, int first_key,
                                         GatheredTile<kKeys, kDim> k_tile, GatheredTile<kKeys, kDim> v_tile) {
    float scores[kKeys / 8][4] = {};
#pragma unroll
    for (int dims = 0; dims < kDim / 16; ++dims) {
      const auto [q] = q_tile.left(0, dims);
#pragma unroll
      for (int keys = 0; keys < kKeys / 16; ++keys) {
        const auto [k] = k_tile.right(keys, dims);
        gpu::mma_16x8x16<Element>(scores[2 * keys], q, {k[0], k[1]});
        gpu::mma_16x8x16<Element>(scores[(2 * keys) + 1], q, {k[2], k[3]});
      }
    }

    std::uint32_t weights[kKeys / 16][4];
    online_softmax(scores, first_key, weights);
#pragma unroll
    for (int keys = 0; keys < kKeys / 16; ++keys) {
#pragma unroll
      for (int dims = 0; dims < kDim / 16; ++dims) {
        const auto [v] = v_tile.right_transposed(keys, dims);
        gpu::mma_16x8x16<Element>(acc_[2 * dims], weights[keys], {v[0], v[1]});
        gpu::mma_16x8x16<Element>(acc_[(2 * dims) + 1], weights[keys], {v[2], v[3]});
      }
    }
  }

  // Makes out and lse NaN, also through a merge.
  __device__ __forceinline__ void spoil() { weights_[0].sum = weights_[1].sum = NAN; }

  __device__ __forceinline__ void write_result() const {
    for_each_row([&](int half, gpu::ExpSum weights) {
      const QueryRows::Query query = rows_[row_of(half)];
      const float factor =
          normalise(problem_, sequence_, query, weights, sink_of(problem_, query.head), column_of(0) == 0);
      Element* const out =
          static_cast<Element*>(problem_.out.data) + problem_.out.offset(sequence_, query.head, query.token);
      for_each_pair(half, [&](int column, float2 pair) {
        *reinterpret_cast<std::uint32_t*>(out + column) = gpu::pack_word<Element>(factor * pair.x, factor * pair.y);
      });
    });
  }

  // To [rows] and [rows, dim].
  __device__ __forceinline__ void write_partial(gpu::ExpSum* row_weights, float* sums) const {
    for_each_row([&](int half, gpu::ExpSum weights) {
      if (column_of(0) == 0) row_weights[row_of(half)] = weights;
      float* const acc = sums + (row_of(half) * problem_.dim);
      for_each_pair(half, [&](int column, float2 pair) { *reinterpret_cast<float2*>(acc + column) = pair; });
    });
  }

 private:
  static constexpr int kRowLanes = 4;

  __device__ __forceinline__ static int row_of(int half) { return (own_lane() / kRowLanes) + (8 * half); }
  __device__ __forceinline__ static int column_of(int pair) { return (8 * pair) + (2 * (own_lane() % kRowLanes)); }

  // A step of the online softmax, which leaves the weights as the next GEMM's left operand.
  __device__ __forceinline__ void online_softmax(float (&scores)[kKeys / 8][4], int first_key,
                                                 std::uint32_t (&weights)[kKeys / 16][4]) {
    float rescale[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float peak = weights_[half].peak;
#pragma unroll
      for (int i = 0; i < kKeys / 4; ++i) {
        const int key = first_key + column_of(i / 2) + (i % 2);
        float& score = scores[i / 2][(2 * half) + (i % 2)];
        score = problem_.score.logit(score, key, seen_[half]);
        peak = fmaxf(peak, score);
      }
      gpu::butterfly(kRowLanes,
                     [&](int offset) { peak = fmaxf(peak, __shfl_xor_sync(gpu::kWholeWarp, peak, offset)); });
      rescale[half] = gpu::quick_exp(weights_[half].peak - peak);
      weights_[half] = {peak, weights_[half].sum * rescale[half]};
#pragma unroll
      for (int i = 0; i < kKeys / 8; ++i) {
        const float first = gpu::quick_exp(scores[i][2 * half] - peak);
        const float second = gpu::quick_exp(scores[i][(2 * half) + 1] - peak);
        weights_[half].sum += first + second;
        weights[i / 2][(2 * (i % 2)) + half] = gpu::pack_word<Element>(first, second);
      }
    }
    if (!__any_sync(gpu::kWholeWarp, rescale[0] != 1 || rescale[1] != 1)) return;
#pragma unroll
    for (int i = 0; i < kDim / 2; ++i) acc_[i / 4][i % 4] *= rescale[i / 2 % 2];
  }

  // Calls use(half, the whole row's weights) for those of the lane's rows that exist.
  template <class Use>
  __device__ __forceinline__ void for_each_row(Use use) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float sum = gpu::Sums<1>{weights_[half].sum}.over_lanes(kRowLanes).values[0];
      if (row_of(half) < rows_.count()) use(half, gpu::ExpSum{weights_[half].peak, sum});
    }
  }

  template <class Use>
  __device__ __forceinline__ void for_each_pair(int half, Use use) const {
#pragma unroll
    for (int i = 0; i < kDim / 8; ++i) {
      if (8 * i < problem_.dim) use(column_of(i), float2{acc_[i][2 * half], acc_[i][(2 * half) + 1]});
    }
  }

  const Problem& problem_;
  const QueryRows& rows_;
  int sequence_;
  KeyRange seen_[2];
  float acc_[kDim / 8][4] = {};
  gpu::ExpSum weights_[2] = {gpu::ExpSum::none(), gpu::ExpSum::none()};  // the row's peak, and this lane's sum
};

}  // namespace ridgeline::ops::attention::decode
