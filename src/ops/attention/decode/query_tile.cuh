// A warp's attention of up to 16 queries to one tile of keys after another, on mma.sync.
#pragma once

#include "kernel/arch/sm80/mma.cuh"
#include "kernel/vector_access.cuh"
#include "kernel/widen.cuh"
#include "ops/attention/decode/gathered_tile.cuh"
#include "ops/attention/decode/results.cuh"

namespace ridgeline::ops::attention::decode {

// A lane has two rows, its upper and its lower `half`, and of each a pair in every 8 columns.
//
// An e4m3 cache is widened to fp16 in registers, which takes a quarter of the instructions that bf16 would. A lane then
// holds four neighbouring columns of every 16, where mma.sync expects two pairs that are 8 apart. The queries are
// stored in that order, and the results are read in it.
template <class Element, int kDim, int kKeys, bool kGeneral = false, bool kFp8 = false>
class QueryTile {
 public:
  using Queries = GatheredTile<kTileRows, 2 * kDim>;
  using Cached = GatheredTile<kKeys, kFp8 ? kDim : 2 * kDim>;

  // It has kDim columns of the values, from `first_column` on.
  __device__ __forceinline__ QueryTile(const Problem& problem, const QueryRows& rows, int sequence, const Mask& mask,
                                       int first_column = 0)
      : problem_(problem),
        rows_(rows),
        sequence_(sequence),
        first_column_(first_column),
        seen_{mask.seen_by(rows[row_of(0)].token), mask.seen_by(rows[row_of(1)].token)} {
    if constexpr (!kGeneral) return;
    scores_[0] = scores_[1] = problem.score.scaled_by(problem.scale_k.of_head(rows.kv_head(), 1));
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const QueryRows::Query query = rows[min(row_of(half), rows.count() - 1)];
      slopes_[half] = problem.modifiers.slope_of(sequence, query.head);
      own_keys_[half] = query.token + mask.keys - problem.queries();
    }
  }

  // For an e4m3 cache, once the queries' copies have landed. In each 16 columns, the even pairs go before the odd ones.
  // bf16 becomes fp16, after a power of two has taken the row's peak to the top of that range.
  __device__ __forceinline__ void prepare(Queries q_tile) {
    constexpr bool kNarrows = !std::is_same_v<Element, __half>;
    const auto for_each_patch_row = [&](auto use) {
#pragma unroll 1
      for (int index = 2 * (own_lane() / kTileRows); index < kDim / 8; index += 4) {
        const auto vector = [&](int at) -> uint4& {
          return *static_cast<uint4*>(__cvta_shared_to_generic(
              q_tile.start + Queries::offset_of(own_lane() % kTileRows, at % 8) + (16 * (at & ~7))));
        };
        use(vector(index), vector(index + 1));
      }
    };
    float factor = 1;
    if constexpr (kNarrows) {
      float peak = 0;
      for_each_patch_row([&](uint4 low, uint4 high) {
        for (const std::uint32_t pair : {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w})
          peak = fmaxf(peak, fmaxf(fabsf(gpu::unpack<Element>(pair, 0)), fabsf(gpu::unpack<Element>(pair, 1))));
      });
      peak = fmaxf(peak, __shfl_xor_sync(gpu::kWholeWarp, peak, kTileRows));
      const int shift = min(127 + 14 - (__float_as_int(peak) >> 23), 126);
      factor = power_of_2(shift);
#pragma unroll
      for (int half = 0; half < 2; ++half)
        scores_[half] = scores_[half].scaled_by(power_of_2(-__shfl_sync(gpu::kWholeWarp, shift, row_of(half))));
    }
    const auto in_fp16 = [&](std::uint32_t pair) {
      if constexpr (!kNarrows) return pair;
      return gpu::pack_word<__half>(factor * gpu::unpack<Element>(pair, 0), factor * gpu::unpack<Element>(pair, 1));
    };
    for_each_patch_row([&](uint4& first, uint4& second) {
      const uint4 low = first;
      const uint4 high = second;
      first = {in_fp16(low.x), in_fp16(low.z), in_fp16(high.x), in_fp16(high.z)};
      second = {in_fp16(low.y), in_fp16(low.w), in_fp16(high.y), in_fp16(high.w)};
    });
    __syncwarp();
  }

  __device__ __forceinline__ void attend(Queries q_tile, int first_key, Cached k_tile, Cached v_tile) {
    float scores[kKeys / 8][4] = {};
#pragma unroll
    for (int patch = 0; patch < kDim / 16 / kSteps; ++patch) {
      gpu::Patch q[kSteps];
#pragma unroll
      for (int step = 0; step < kSteps; ++step) q[step] = q_tile.left(0, (kSteps * patch) + step);
#pragma unroll
      for (int keys = 0; keys < kKeys / 16; ++keys) {
        const auto [k] = k_tile.right(keys, patch);
#pragma unroll
        for (int i = 0; i < 2 * kSteps; ++i) {
          if constexpr (kFp8) {
            gpu::mma_16x8x16<__half>(scores[(2 * keys) + (i / 2)], q[i % 2].words,
                                     {widened(k[i]), widened(k[i] >> 16U)});
          } else {
            gpu::mma_16x8x16<Element>(scores[(2 * keys) + i], q[0].words, {k[2 * i], k[(2 * i) + 1]});
          }
        }
      }
    }
    add_values(scores, first_key, v_tile);
  }

  template <class Values>
  __device__ __forceinline__ void add_values(float (&scores)[kKeys / 8][4], int first_key, Values v_tile) {
    std::uint32_t weights[kKeys / 16][4];
    online_softmax(scores, first_key, weights);
#pragma unroll
    for (int keys = 0; keys < kKeys / 16; ++keys) {
#pragma unroll
      for (int patch = 0; patch < kDim / 16 / kSteps; ++patch) {
        const auto [v] = v_tile.right_transposed(keys, patch);
#pragma unroll
        for (int i = 0; i < 2 * kSteps; ++i) {
          float (&acc)[4] = acc_[(2 * kSteps * patch) + i];
          if constexpr (kFp8) {  // a word has two columns of two keys
            const auto column = [&, odd = i % 2](std::uint32_t word) {
              return widened(__byte_perm(word, 0, 0x20 + (0x11 * odd)));
            };
            gpu::mma_16x8x16<__half>(acc, weights[keys], {column(v[i & 2]), column(v[(i & 2) + 1])});
          } else {
            gpu::mma_16x8x16<Element>(acc, weights[keys], {v[2 * i], v[(2 * i) + 1]});
          }
        }
      }
    }
  }

  // Makes out and lse NaN, also through a merge.
  __device__ __forceinline__ void spoil() { weights_[0].sum = weights_[1].sum = NAN; }

  // The result itself, unless other splits share the sequence.
  __device__ __forceinline__ void write(const Parameters& parameters, const SplitRange& range, int split,
                                        int member) const {
    if (range.splits == 1) return write_result();
    const int first_row = parameters.partial_row(range.slot_of(split), member, 0);
    write_partial(parameters.weights + first_row, parameters.sums + (first_row * problem_.v_dim));
  }

  __device__ __forceinline__ void write_result() const {
    for_each_row([&](int half, gpu::ExpSum weights) {
      const QueryRows::Query query = rows_[row_of(half)];
      const float factor = normalise(problem_, sequence_, query, weights, sink_of(problem_, query.head), is_first());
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
      if (is_first()) row_weights[row_of(half)] = weights;
      float* const acc = sums + (row_of(half) * problem_.v_dim);
      for_each_pair(half, [&](int column, float2 pair) { *reinterpret_cast<float2*>(acc + column) = pair; });
    });
  }

 private:
  static constexpr int kRowLanes = 4;
  static constexpr int kSteps = kFp8 ? 2 : 1;  // of 16 columns, in a patch of the cache

  // An e4m3 cache's weights are fp16, whose range is short. So they use the top of it.
  static constexpr float kLift = kFp8 ? 32768 : 1;
  using Weight = std::conditional_t<kFp8, __half, Element>;

  __device__ __forceinline__ static float power_of_2(int exponent) { return __int_as_float((127 + exponent) << 23); }

  // From the low half.
  __device__ __forceinline__ static std::uint32_t widened(std::uint32_t word) {
    return gpu::widen<DType::fp16>(static_cast<__nv_fp8x2_storage_t>(word), DType::e4m3);
  }

  __device__ __forceinline__ static int row_of(int half) { return (own_lane() / kRowLanes) + (8 * half); }
  __device__ __forceinline__ static int column_of(int pair) { return (8 * pair) + (2 * (own_lane() % kRowLanes)); }

  __device__ __forceinline__ bool is_first() const { return first_column_ + column_of(0) == 0; }

  __device__ __forceinline__ void modify(float (&dots)[kKeys / 8][4], int first_key) const {
    const auto for_each = [&](auto use) {
#pragma unroll
      for (int i = 0; i < kKeys / 2; ++i) use(dots[i / 4][i % 4], i / 2 % 2, first_key + column_of(i / 4) + (i % 2));
    };
    const Modifiers& modifiers = problem_.modifiers;
    for_each([&](float& dot, int half, int) { dot = scores_[half].logit(dot); });
    if (modifiers.softcap.present()) for_each([&](float& logit, int, int) { logit = modifiers.softcap.of(logit); });
    if (!modifiers.has_slopes()) return;
    for_each([&](float& logit, int half, int key) {
      logit -= slopes_[half] * static_cast<float>(abs(own_keys_[half] - key));
    });
  }

  // A step of the online softmax, which leaves the weights as the next GEMM's left operand.
  __device__ __forceinline__ void online_softmax(float (&scores)[kKeys / 8][4], int first_key,
                                                 std::uint32_t (&weights)[kKeys / 16][4]) {
    if constexpr (kGeneral) modify(scores, first_key);
    float rescale[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float peak = weights_[half].peak;
#pragma unroll
      for (int i = 0; i < kKeys / 4; ++i) {
        const int key = first_key + column_of(i / 2) + (i % 2);
        float& score = scores[i / 2][(2 * half) + (i % 2)];
        score = kGeneral ? Score{}.logit(score, key, seen_[half]) : problem_.score.logit(score, key, seen_[half]);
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
        weights[i / 2][(2 * (i % 2)) + half] = gpu::pack_word<Weight>(kLift * first, kLift * second);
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
    const float scale = kFp8 ? problem_.scale_v.of_head(rows_.kv_head(), 1) / kLift : 1;
#pragma unroll
    for (int i = 0; i < kDim / 8; ++i) {
      if (first_column_ + (8 * i) >= problem_.v_dim) continue;
      if constexpr (kFp8) {
        const int at = (2 * half) + (i % 2);
        use((16 * (i / 2)) + (2 * column_of(0)) + (2 * (i % 2)),
            float2{scale * acc_[i & ~1][at], scale * acc_[i | 1][at]});
      } else {
        use(first_column_ + column_of(i), float2{acc_[i][2 * half], acc_[i][(2 * half) + 1]});
      }
    }
  }

  const Problem& problem_;
  const QueryRows& rows_;
  int sequence_;
  int first_column_;
  KeyRange seen_[2];
  Score scores_[2];  // these three only in a general kernel
  float slopes_[2] = {};
  int own_keys_[2] = {};
  float acc_[kDim / 8][4] = {};
  gpu::ExpSum weights_[2] = {gpu::ExpSum::none(), gpu::ExpSum::none()};  // the row's peak, and this lane's sum
};

}  // namespace ridgeline::ops::attention::decode
