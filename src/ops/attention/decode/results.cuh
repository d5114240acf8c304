// What the split kernel and the merging kernel share: their parameters, and how a query's result is written.
#pragma once

#include <cfloat>

#include "kernel/reduce.cuh"
#include "kernel/vector_access.cuh"
#include "ops/attention/decode/plan.h"
#include "ops/attention/decode/schedule.h"

namespace ridgeline::ops::attention::decode {

struct Parameters {
  Problem problem;
  Plan plan;
  // Scratch, which a lone split does without.
  float* sums = nullptr;           // [slots, split_warps, rows, dim]: values, weighted but not normalised
  gpu::ExpSum* weights = nullptr;  // [slots, split_warps, rows]
  // The cache's. The problem has them padded to whole vectors.
  int dim = 0;
  int v_dim = 0;

  __device__ __forceinline__ int partial_row(int slot, int member, int row) const {
    return (((slot * plan.split_warps) + member) * plan.rows) + row;
  }
};

// The queries of one member of a split. A KV head's rows run through its group's heads, and within each, its tokens.
class QueryRows {
 public:
  struct Query {
    int head;
    int token;
  };

  __device__ __forceinline__ QueryRows(const Parameters& parameters, int member)
      : tokens_(parameters.problem.queries()), kv_head_(member / parameters.plan.row_tiles) {
    const int head_rows = parameters.problem.group() * tokens_;
    // A member that only fills up its block repeats the last one, and writes the same bits.
    const int skipped = min(member % parameters.plan.row_tiles * kTileRows, (head_rows - 1) & -kTileRows);
    first_ = (kv_head_ * head_rows) + skipped;
    count_ = min(head_rows - skipped, kTileRows);
  }

  __device__ __forceinline__ int kv_head() const { return kv_head_; }
  __device__ __forceinline__ int count() const { return count_; }
  __device__ __forceinline__ Query operator[](int row) const {
    return {(first_ + row) / tokens_, (first_ + row) % tokens_};
  }

 private:
  int tokens_;
  int kv_head_;
  int first_;
  int count_;
};

// A sink is one more weight, whose value is zero.
__device__ __forceinline__ gpu::ExpSum sink_of(const Problem& problem, int head) {
  if (problem.sinks.data == nullptr) return gpu::ExpSum::none();
  const float sink = problem.sinks.of_head(head, 0);
  const float peak = fmaxf(sink, -FLT_MAX);
  return {peak, gpu::quick_exp(sink - peak)};
}

// Returns the factor that turns the sums over all a query's keys into its output.
__device__ __forceinline__ float normalise(const Problem& problem, int sequence, QueryRows::Query query,
                                           gpu::ExpSum keys, gpu::ExpSum sink, bool writes_lse) {
  const gpu::ExpSum all = keys.merged_with(sink);
  if (writes_lse && problem.lse.data != nullptr) {
    static_cast<float*>(problem.lse.data)[problem.lse.offset(sequence, query.head, query.token)] =
        all.peak + __logf(all.sum);
  }
  return all.sum == 0 ? 0 : gpu::quick_exp(keys.peak - all.peak) * quick_reciprocal(all.sum);
}

// A vector of a query's sums over some of its keys.
struct Part {
  static constexpr int kColumns = 4;

  gpu::ExpSum weights = gpu::ExpSum::none();
  gpu::Sums<kColumns> sums = {};

  template <int kCount>
  static __device__ __forceinline__ Part of_all(const Part (&parts)[kCount]) {
    Part all;
#pragma unroll
    for (const Part& part : parts) all.weights.peak = fmaxf(all.weights.peak, part.weights.peak);
#pragma unroll
    for (const Part& part : parts) {
      all.weights.sum += part.weights.sum_below(all.weights.peak);
      all.sums = all.sums.merged_with(part.sums_below(all.weights.peak));
    }
    return all;
  }

  __device__ __forceinline__ gpu::Sums<kColumns> sums_below(float higher_peak) const {
    const float rescale = gpu::quick_exp(weights.peak - higher_peak);
    gpu::Sums<kColumns> rescaled = sums;
#pragma unroll
    for (float& value : rescaled.values) value *= rescale;
    return rescaled;
  }

  __device__ __forceinline__ Part over_lanes(int lanes) const {
    const gpu::ExpSum all = weights.over_lanes(lanes);
    return {all, sums_below(all.peak).over_lanes(lanes)};
  }

  // Of one that covers all the keys.
  template <class Element>
  __device__ __forceinline__ void write(const Problem& problem, int sequence, QueryRows::Query query, int column,
                                        gpu::ExpSum sink) const {
    const float factor = normalise(problem, sequence, query, weights, sink, column == 0);
    const auto pair = [&](int i) {
      return gpu::pack_word<Element>(factor * sums.values[i], factor * sums.values[i + 1]);
    };
    Element* const out =
        static_cast<Element*>(problem.out.data) + problem.out.offset(sequence, query.head, query.token);
    *reinterpret_cast<uint2*>(out + column) = {pair(0), pair(2)};
  }
};

using SplitKernel = void (*)(Parameters);
SplitKernel latent_instance(DType dtype, bool ragged);

// Queues the kernel that merges the split sequences' partial results.
void merge_splits(const Parameters& parameters, int tile_keys, const Context& context);

}  // namespace ridgeline::ops::attention::decode
