// Rows that the blocks of a cluster hold between them.
#include "kernel/arch/sm90/barrier.cuh"
#include "kernel/arch/sm90/cluster.cuh"
#include "ops/rows/dispatch.cuh"

namespace ridgeline::ops::rows {
namespace {

// A block is one team. Each warp sends its statistic to every block, which waits once for them all. No block can end
// while another still has something to send it, since it waits for that too.
template <class Statistic>
class ClusterExchange {
 public:
  static constexpr bool kSplitsRows = true;

  __device__ __forceinline__ explicit ClusterExchange(const Parameters& parameters) : tiling_(parameters.tiling) {
    if (threadIdx.x == 0) {
      inbox(0).filled.init(1);
      inbox(1).filled.init(1);
      gpu::publish_barriers();
    }
    __syncthreads();
    gpu::arrive_in_cluster();
  }

  // A cluster starts only once a whole one has ended, and memory would idle meanwhile.
  template <class Share>
  static __device__ __forceinline__ void look_ahead(const Share& share, int rows) {
    if (Share::kLayout != Layout::aligned || rows == 0) return;
    const Share later = share.after(rows);
    later.prefetch(kX);
    if (later.has(kDy)) later.prefetch(kDy);
    if (later.has(kAddend)) later.prefetch(kAddend);
  }

  template <class Summarize>
  __device__ __forceinline__ Statistic total(std::int64_t /*row*/, Summarize summarize) {
    if (turn_ == 0) gpu::wait_for_cluster();  // for every block's barriers
    Inbox& box = inbox(turn_ % 2);
    const int warps = tiling_.team / gpu::kWarpThreads;
    const int count = warps * tiling_.segments;
    if (threadIdx.x == 0) box.filled.arrive_expecting(count * static_cast<int>(sizeof(Statistic)));

    const Statistic of_warp = summarize().over_lanes(gpu::kWarpThreads);
    const int lane = static_cast<int>(threadIdx.x % gpu::kWarpThreads);
    const int warp = (gpu::rank_in_cluster() * warps) + static_cast<int>(threadIdx.x / gpu::kWarpThreads);
    if (lane < tiling_.segments) box.filled.send_to_block(lane, &box.of_warps[warp], of_warp);
    box.filled.wait(turn_++ / 2 % 2);
    return gpu::merge_all(box.of_warps, count);
  }

 private:
  struct Inbox {
    gpu::Barrier filled;
    Statistic of_warps[kMaxClusterBlocks * kMaxWarps];
  };

  // A warp can be one row ahead of another, so rows take turns at two.
  __device__ __forceinline__ static Inbox& inbox(unsigned index) {
    __shared__ Inbox inboxes[2];
    return inboxes[index];
  }

  const Tiling& tiling_;
  unsigned turn_ = 0;
};

}  // namespace

EntryPoint cluster_kernel(const Problem& problem, int slots) {
  using Kernels = RowKernels<ClusterExchange>;
  return Dispatch<Kernels, Strategy::cluster>::of(problem, slots);
}

}  // namespace ridgeline::ops::rows
