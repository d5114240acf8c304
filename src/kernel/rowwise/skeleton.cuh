// The one kernel behind every row op: load a share of a row, learn the row's statistic, write the share.
//
// An Exchange turns the shares' statistics into the row's. Its total(row, summarize) calls summarize() once, after any
// work of its own that can overlap the loads.
#pragma once

#include <cstdint>

#include "kernel/launch_order.cuh"
#include "kernel/rowwise/column_sums.cuh"
#include "kernel/rowwise/formula.h"

namespace ridgeline::rowwise {

constexpr int kMaxWarps = kMaxThreads / gpu::kWarpThreads;
constexpr int kBarriersPerBlock = 16;

// For a row that one team holds. With barriers of their own a block's teams drift apart, so that one computes while
// another waits for memory. That takes all 16 barriers of a block, and so limits the blocks on an SM.
template <class Statistic, bool kOwnBarrier = false>
class TeamExchange {
 public:
  static constexpr bool kSplitsRows = false;

  __device__ __forceinline__ explicit TeamExchange(const Parameters& parameters) : team_(parameters.tiling.team) {}

  template <class Summarize>
  __device__ __forceinline__ Statistic total(std::int64_t /*row*/, Summarize summarize) {
    const Statistic of_warp = summarize().over_lanes(team_);
    if (team_ <= gpu::kWarpThreads) return of_warp;

    // A warp can be one row ahead of another, so rows take turns at two buffers.
    __shared__ Statistic of_warps[2][kMaxWarps];
    const int warps = team_ / gpu::kWarpThreads;
    Statistic* of_team = of_warps[turn_] + (threadIdx.y * warps);
    turn_ ^= 1U;
    if (threadIdx.x % gpu::kWarpThreads == 0) of_team[threadIdx.x / gpu::kWarpThreads] = of_warp;
    meet();
    __builtin_assume(warps <= kMaxWarps);
    return gpu::merge_all(of_team, warps);
  }

 private:
  __device__ __forceinline__ void meet() const {
    if constexpr (kOwnBarrier) {
      // Only teams of two warps or more come here, and __syncthreads has barrier 0.
      static_assert(kMaxWarps / 2 < kBarriersPerBlock);
      asm volatile("bar.sync %0, %1;" ::"r"(threadIdx.y + 1), "r"(team_) : "memory");
    } else {
      __syncthreads();
    }
  }

  int team_;
  unsigned turn_ = 0;
};

// Other cards' code needs a few more registers here and there, and would spill.
template <class Traits>
#if __CUDA_ARCH__ == 900
constexpr int kThreadsPerSm = Traits::kThreadsPerSm;
#else
constexpr int kThreadsPerSm = kMaxThreads;
#endif
template <class Traits>
constexpr int kBlocksPerSm = kThreadsPerSm<Traits> / kMaxThreads;

// Call this once the addresses are worked out. Without the preload ptxas would put that work off until after the wait.
__device__ __forceinline__ void wait_for_inputs(const Parameters& parameters) {
  gpu::preload_parameters(parameters.problem.weight);
  gpu::wait_for_previous_kernel();
  if (parameters.starts_next_early) gpu::let_next_kernel_start();
}

// Teams that sum gradients take row after row, so that there are few sums to add up afterwards.
// An SM holds too few of their threads to keep memory busy while they compute, so each turn asks for the next row.
template <class Traits, class Exchange>
__device__ __forceinline__ void take_turns(const Parameters& parameters, Exchange& exchange,
                                           typename Traits::Share share, int group) {
  constexpr bool kAhead = Traits::kLoadsAhead;
  const int step = parameters.tiling.row_step();
  auto gradients = [&]<int... kWhich>(std::integer_sequence<int, kWhich...>) {
    return std::array<ColumnSums<Traits>, Traits::kGradients>{ColumnSums<Traits>(parameters, kWhich)...};
  }(std::make_integer_sequence<int, Traits::kGradients>{});
  // Every team takes as many turns as the block's first.
  std::int64_t rows_left = parameters.problem.rows - parameters.tiling.first_row(group, 0);
  if constexpr (kAhead) share.keep_addresses();

  wait_for_inputs(parameters);
  Formula<Traits> formula;
  formula.load(share);  // the weight stays for every turn
  while (true) {
    rows_left -= step;
    const bool goes_on = rows_left > 0;
    typename Traits::Share next = share;
    if (goes_on) {
      next = kAhead ? share.stepped(step) : share.after(step);
      formula.prefetch(next);
      if constexpr (Traits::kPrefetchesFurther) formula.prefetch_rows(next.stepped(step));
    }
    const auto total = exchange.total(share.row(), [&] {
      const auto mine = formula.summarize(share);
      if (kAhead && goes_on) formula.load_rows(next);
      return mine;
    });
    formula.write(share, total, gradients, [] {});
    if (!goes_on) break;
    share = kAhead ? next : share.after(step);  // larger shares have no registers to keep `next` in
    if constexpr (!kAhead) formula.load_rows(share);
  }
#pragma unroll
  for (const ColumnSums<Traits>& gradient : gradients) gradient.write(share.span(), group);
}

template <class Traits, class Exchange>
__global__ void __launch_bounds__(kThreadsPerSm<Traits> / kBlocksPerSm<Traits>, kBlocksPerSm<Traits>)
    row_kernel(const __grid_constant__ Parameters parameters) {
  const unsigned segments = Exchange::kSplitsRows ? parameters.tiling.segments : 1;
  const int group = static_cast<int>(blockIdx.x / segments);
  const int segment = static_cast<int>(blockIdx.x % segments);
  const std::int64_t row = parameters.tiling.first_row(group, static_cast<int>(threadIdx.y));
  Exchange exchange(parameters);
  const typename Traits::Share share(parameters, row, segment);

  if constexpr (Traits::kGradients > 0) {
    take_turns<Traits>(parameters, exchange, share, group);
  } else {
    wait_for_inputs(parameters);
    if constexpr (requires { exchange.look_ahead(share, 0); }) exchange.look_ahead(share, parameters.rows_ahead);
    Formula<Traits> formula;
    formula.load(share);
    formula.write(share, exchange.total(row, [&] { return formula.summarize(share); }));
  }
}

// For Dispatch.
template <template <class> class ExchangeOf>
struct RowKernels {
  template <class Traits>
  static auto of() {
    return row_kernel<Traits, ExchangeOf<typename Formula<Traits>::Statistic>>;
  }
};

}  // namespace ridgeline::rowwise
