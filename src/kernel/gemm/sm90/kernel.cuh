// The persistent, warp-specialised GEMM: one warpgroup loads with TMA while the others multiply and store.
//
// An instance is a class that holds its parameters and names its parts. ops/matmul/sm90 and ops/moe/sm90 each have one.
#pragma once

#include "kernel/gemm/sm90/mainloop.cuh"
#include "kernel/scheduler/schedulers.cuh"

namespace ridgeline::gemm {

struct Roles {
  int consumers;  // warpgroups
  int producer_registers;
  int consumer_registers;

  constexpr bool moves_registers() const { return producer_registers != consumer_registers; }
};

template <class Gemm, class Scheduler>
__device__ __forceinline__ void consume(const Gemm& gemm, Scheduler& scheduler, int consumer, int warp) {
  constexpr int kConsumers = Gemm::kRoles.consumers;
  auto mainloop = gemm.mainloop(consumer);
  auto epilogue = gemm.epilogue(consumer, warp);
  mainloop.run(scheduler, [&](const auto& tile, bool is_last) __attribute__((always_inline)) {
    // The first consumer takes the tensor cores and finishes early. Each one's epilogue then hides behind the others'
    // steps.
    const int steps = gemm.steps_of(tile);
    const int lead = kConsumers > 1 ? gemm.lead(mainloop, is_last) : 0;
    const int yield_step = lead > 0 && consumer > 0 ? max(steps - 1 - lead, 0) : -1;
    typename Gemm::Accumulators acc;
    typename decltype(epilogue)::Terms terms;
    const auto during = [&](int step) {
      epilogue.during(step, steps);
      if (step == yield_step) gpu::sync_threads(kLeadBarrier, kConsumers * gpu::kWarpgroupThreads);
    };
    const auto during_last_step = [&] {
      if (lead > 0 && consumer == 0) gpu::signal_threads(kLeadBarrier, kConsumers * gpu::kWarpgroupThreads);
      epilogue.prepare(terms, is_last);
    };
    if constexpr (requires { epilogue.changes(); }) {
      gemm.multiply(mainloop, epilogue, acc, tile, during, during_last_step);
    } else {
      gemm.multiply(mainloop, acc, tile, during, during_last_step);
    }
    epilogue.write(tile, acc, terms, is_last);
  });
  gpu::wait_until_stores_read();  // shared memory must outlive them
}

// A block that fills its SM starts only when the previous kernel's has left. So the way to the first load is on the
// critical path, and the consumers do all that they can of it.
template <class Gemm>
__device__ __forceinline__ void run(const Gemm& gemm) {
  constexpr Roles kRoles = Gemm::kRoles;
  const int warp = gpu::warp_index();
  auto scheduler = gemm.scheduler();
  const auto wait_for_barriers = [&](auto meanwhile) {
    if (gemm.is_clustered()) gpu::arrive_in_cluster();
    meanwhile();
    if (gemm.is_clustered()) {
      gpu::wait_for_cluster();
    } else {
      gpu::sync_threads(kStartBarrier, (1 + kRoles.consumers) * gpu::kWarpgroupThreads);
    }
  };
  if (warp < gpu::kWarpgroupWarps) {
    if (warp < gemm.map_count() && gpu::elect_one()) gpu::prefetch_map(gemm.map(warp));
    __syncwarp();
    if constexpr (kRoles.moves_registers()) gpu::shrink_registers<kRoles.producer_registers>();
    wait_for_barriers([&] { scheduler.start(/*at_once=*/true); });
    gemm.produce(scheduler, warp);
  } else {
    if (gpu::elect_one()) {  // each barrier costs a fence, so the warps share them out
      gemm.init_barriers(warp - gpu::kWarpgroupWarps);
      gpu::publish_barriers();
    }
    __syncwarp();
    wait_for_barriers([] {});
    if constexpr (kRoles.moves_registers()) gpu::grow_registers<kRoles.consumer_registers>();
    gemm.preload_parameters();
    scheduler.start(/*at_once=*/false);
    const int own = gpu::warp_index();  // found again, or ptxas would spill it
    consume(gemm, scheduler, (own / gpu::kWarpgroupWarps) - 1, own % gpu::kWarpgroupWarps);
  }
}

}  // namespace ridgeline::gemm
