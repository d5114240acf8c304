// What the split kernel and the merging kernel share: their parameters, and how a query's result is written.
#pragma once

#include <cfloat>

#include "kernel/reduce.cuh"
#include "ops/attention/decode/plan.h"
#include "ops/attention/decode/schedule.h"

namespace ridgeline::ops::attention::decode {

struct Parameters {
  Problem problem;
  Plan plan;
  // Scratch, which a lone split does without.
  float* sums = nullptr;           // [slots, split_warps, rows, dim]: values, weighted but not normalised
  gpu::ExpSum* weights = nullptr;  // [slots, split_warps, rows]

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
    const int skipped = member % parameters.plan.row_tiles * kTileRows;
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

// Adds the sink to the weights of all a query's keys. Returns the factor that turns its sums into its output.
__device__ __forceinline__ float normalise(const Problem& problem, int sequence, QueryRows::Query query,
                                           gpu::ExpSum keys, bool writes_lse) {
  gpu::ExpSum all = keys;
  if (problem.sinks.data != nullptr) {
    const float sink = problem.sinks.of_head(query.head, 0);
    const float peak = fmaxf(sink, -FLT_MAX);
    all = keys.merged_with({peak, gpu::quick_exp(sink - peak)});
  }
  if (writes_lse && problem.lse.data != nullptr) {
    static_cast<float*>(problem.lse.data)[problem.lse.offset(sequence, query.head, query.token)] =
        all.peak + __logf(all.sum);
  }
  return all.sum == 0 ? 0 : gpu::quick_exp(keys.peak - all.peak) * quick_reciprocal(all.sum);
}

// Queues the kernel that merges the split sequences' partial results.
void merge_splits(const Parameters& parameters, int tile_keys, const Context& context);

}  // namespace ridgeline::ops::attention::decode
