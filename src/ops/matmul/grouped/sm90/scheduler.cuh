#pragma once

#include <type_traits>

#include "kernel/scheduler/schedulers.cuh"
#include "ops/matmul/grouped/spans.h"

namespace ridgeline::ops::matmul::grouped {

// Clusters take work tiles in turn, and pass over those whose span does not exist. The parameters have an
// overload of within().
template <class Parameters>
class SpanScheduler {
 public:
  static constexpr bool kStartsAtAnyK = true;

  __device__ __forceinline__ explicit SpanScheduler(const Parameters& parameters) : parameters_(parameters) {}

  __device__ __forceinline__ static void start(bool /*at_once*/) {}

  template <class Visit, class... Pipeline>
  __device__ __forceinline__ void for_each(Visit visit, Pipeline&... /*pipeline*/) const {
    constexpr bool kStores = (std::is_same_v<Pipeline, gpu::PipelineReader> || ...);
    const Schedule& schedule = parameters_.dense.schedule;
    gpu::wait_for_previous_kernel();
    gpu::let_next_kernel_start();
    const int count = gpu::uniform(*parameters_.spans.count);
    for (int index = next_from(gpu::cluster_index(), count); index < schedule.size();) {
      const WorkTile tile = schedule.work_tile(index, gpu::rank_in_cluster());
      const Span span = parameters_.spans.list[parameters_.spans.index_of(tile)];
      index = next_from(index + parameters_.dense.clusters, count);
      visit(within(tile, {gpu::uniform(span.group), gpu::uniform(span.begin), gpu::uniform(span.end)}, parameters_,
                   kStores),
            index >= schedule.size());
    }
  }

 private:
  __device__ __forceinline__ int next_from(int index, int count) const {
    const Schedule& schedule = parameters_.dense.schedule;
#pragma unroll 1
    while (index < schedule.size() && parameters_.spans.index_of(schedule.work_tile(index, 0)) >= count)
      index += parameters_.dense.clusters;
    return index;
  }

  const Parameters& parameters_;
};

}  // namespace ridgeline::ops::matmul::grouped
