// The persistent kernel of both products. The two blocks of a cluster take neighbouring tiles of weights and the same
// tokens, of which each loads half for both.
#include "kernel/launch_order.cuh"
#include "ops/moe/sm90/epilogue.cuh"
#include "ops/moe/sm90/producer.cuh"

namespace ridgeline::ops::moe::sm90 {
namespace {

constexpr int kConsumers = 2;
static_assert(kThreads == (1 + kConsumers) * gpu::kWarpgroupThreads);

template <Encoding kEncoding, int kMostRows>
__device__ __forceinline__ void consume(const Product& product, Stages& stages, const Pipeline& pipeline, int consumer,
                                        TermPipeline& slots, Staging& staging) {
  Multiplier<kEncoding, kMostRows> multiplier(product, stages, pipeline, consumer,
                                              static_cast<int>(threadIdx.x) - gpu::kWarpgroupThreads);
  gpu::PipelineReader terms(slots.barriers, TermPipeline::kSlots);
  for (Task task = multiplier.wait_for_task(); task.expert >= 0; task = multiplier.wait_for_task()) {
    gpu::Accumulator<kMostRows> sums;
    multiplier.multiply(sums, task.rows);
    terms.wait_full();
    Epilogue<kMostRows>(product, task, slots.terms[terms.slot()], consumer, staging).write(sums);
    terms.release_and_advance();
  }
  multiplier.finish();
}

template <Encoding kEncoding, int kBlocksPerSm>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    moe_grouped_gemm(const __grid_constant__ Parameters parameters) {
  const Product& product = parameters.product;
  __shared__ Stages stages;
  __shared__ Mailbox mailbox;
  __shared__ TermPipeline terms;
  __shared__ Staging staging[kConsumers];
  static_assert(sizeof(stages) + sizeof(mailbox) + sizeof(terms) + sizeof(staging) <= kStaticSharedBytes);
  constexpr int kMostRows = kBlocksPerSm == 1 ? kMaxTileRows : kNarrowTileRows;
  const int warp = gpu::warp_index();
  if (threadIdx.x < kMaxStages) {
    stages.barriers[threadIdx.x].init(1, kClusterBlocks * kConsumers * gpu::kWarpgroupWarps);
    if (threadIdx.x == 0) mailbox.barriers.init(1, kClusterBlocks * kMailboxReaders);
    if (threadIdx.x < TermPipeline::kSlots)
      terms.barriers[threadIdx.x].init(kTilePairs, kConsumers * gpu::kWarpgroupWarps);
    gpu::publish_barriers();
  }
  __syncthreads();
  gpu::arrive_in_cluster();
  gpu::wait_for_cluster();
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();

  const auto pipeline = [&] {
    return Pipeline(kEncoding, gpu::uniform(product.sorting.totals->widest_tile), parameters.pipeline_bytes);
  };
  if (warp < gpu::kWarpgroupWarps) {
    gpu::shrink_registers<kBlocksPerSm == 1 ? 40 : 32>();
    if (warp < kTermWarps) fetch_terms<kMostRows>(product, mailbox, terms, static_cast<int>(threadIdx.x));
    if (warp == kTermWarps) Loader<kEncoding>(parameters, stages, pipeline(), mailbox).run();
    if (warp == kTermWarps + 1 && gpu::rank_in_cluster() == 0 && gpu::lane_index() < kClusterBlocks)
      draw_jobs(product, mailbox, gpu::lane_index());
  } else {
    gpu::grow_registers<kBlocksPerSm == 1 ? 232 : 104>();
    const int consumer = (warp / gpu::kWarpgroupWarps) - 1;
    consume<kEncoding, kMostRows>(product, stages, pipeline(), consumer, terms, staging[consumer]);
  }
}

template <Encoding kEncoding>
auto instance(int blocks_per_sm) {
  if constexpr (is_packed(kEncoding)) {
    if (blocks_per_sm == 2) return moe_grouped_gemm<kEncoding, 2>;
  }
  return moe_grouped_gemm<kEncoding, 1>;
}

}  // namespace

KernelFunction instance_for(Encoding encoding, int blocks_per_sm) {
  constexpr std::array kInstances{instance<Encoding::bf16>, instance<Encoding::e4m3>, instance<Encoding::mxfp4_to_e5m2>,
                                  instance<Encoding::mxfp4_to_bf16>};
  return kInstances.at(static_cast<std::size_t>(encoding))(blocks_per_sm);
}

}  // namespace ridgeline::ops::moe::sm90
