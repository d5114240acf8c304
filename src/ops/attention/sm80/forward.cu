// The forward kernel on mma.sync. A block takes one work tile, and its warps share each step's keys and values.
#include <utility>

#include "kernel/launch_order.cuh"
#include "kernel/shared_memory.cuh"
#include "ops/attention/sm80/head_rows.cuh"
#include "ops/attention/sm80/paged_rows.cuh"
#include "ops/attention/tiled/forward_rows.cuh"
#include "ops/attention/tiled/modifiers.cuh"

namespace ridgeline::ops::attention::sm80 {
namespace {

// It stays in shared memory, which spares the warps' registers.
template <DType kDType>
struct SharedWorkTile : ForwardWorkTile {
  using Rows = HeadRows<size_of(kDType)>;
  Rows k;  // these two from the first key on
  Rows v;
};

template <ForwardTile kTile, DType kDType>
class ForwardWarp {
 public:
  __device__ __forceinline__ ForwardWarp(const ForwardParameters& parameters, const SharedWorkTile<kDType>& work_tile)
      : parameters_(parameters), problem_(parameters.problem), work_tile_(work_tile) {}

  __device__ __forceinline__ void run() {
    int step = work_tile_.steps - 1;
    copy_keys(step);
    if constexpr (kTile.stages > 1) copy_values(step);
    load_queries();
#pragma unroll 1
    for (; step >= 0; --step) {
      wait_for_copies();
      if constexpr (kTile.stages == 1) {
        copy_values(step);
      } else if (step > 0) {
        copy_keys(step - 1);
        copy_values(step - 1);
      }

      Scores scores[kStrips] = {};
      multiply_keys(scores, step);
      if constexpr (kTile.stages == 1) {
        wait_for_copies();
        if (step > 0) copy_keys(step - 1);
      }

      if constexpr (kTile.general) {
#pragma unroll
        for (int strip = 0; strip < kStrips; ++strip)
          general(strip, step).apply(scores[strip], listed(step).reads_mask);
      } else if (is_masked(step)) {
#pragma unroll
        for (int strip = 0; strip < kStrips; ++strip) apply_score(scores[strip], work_tile_, row_of(strip), step);
      }
      online_softmax(scores);
      if constexpr (kTile.general) {
#pragma unroll
        for (int strip = 0; strip < kStrips; ++strip) general(strip, step).drop(scores[strip]);
      }
      multiply_values(scores, step);
    }
    write();
  }

 private:
  static constexpr int kStrips = kTile.strips;
  static constexpr int kRows = kStrips * kStripRows;
  static constexpr int kDepth = kTile.row_bytes() / gpu::kPatchBytes;

  using Scores = gpu::Fragment<kTile.keys>;
  using KeyTile = gpu::SharedTile<kTile.keys, kTile.row_bytes()>;
  using ValueTile = std::conditional_t<kTile.fp8, gpu::SharedTile<kTile.dim, kFp8Keys>, KeyTile>;
  using QueryTile = gpu::SharedTile<kTile.queries(), kTile.row_bytes()>;

  static __device__ __forceinline__ std::uint32_t shared(unsigned offset) {
    return gpu::shared_address(gpu::dynamic_shared_memory()) + offset;
  }
  static __device__ __forceinline__ KeyTile keys(unsigned step) {
    return {shared(step % kTile.stages * kTile.stage_bytes())};
  }
  static __device__ __forceinline__ ValueTile values(unsigned step) { return {keys(step).start + KeyTile::kBytes}; }
  static __device__ __forceinline__ QueryTile queries(int row) {
    return {shared(kTile.queries_at() + (row * kTile.row_bytes()))};
  }

  // Past this, no warp still reads what the next copies replace.
  static __device__ __forceinline__ void wait_for_copies() {
    gpu::commit_copies();
    gpu::wait_for_copies<0>();
    __syncthreads();
  }

  static __device__ __forceinline__ int first_row() { return kRows * gpu::fresh_warp_index(); }  // in the work tile
  __device__ __forceinline__ int row_of(int strip) const { return first_row() + (strip * kStripRows); }

  __device__ __forceinline__ bool is_masked(int step) const {
    const int first = work_tile_.first_query + first_row();
    const int key = work_tile_.first_key + (step * kTile.keys);
    return !(work_tile_.score.folds() &&
             work_tile_.sequence.mask.shows_all(first, first + kRows - 1, {key, key + kTile.keys}));
  }

  __device__ __forceinline__ ListedStep listed(int step) const {
    return kTile.general ? parameters_.steps.at(work_tile_.first_entry, step) : ListedStep{step, 0, 0};
  }
  __device__ __forceinline__ GeneralForwardStep general(int strip, int step) const {
    return {problem_.modifiers, work_tile_, row_of(strip), work_tile_.first_key + (listed(step).index * kTile.keys)};
  }

  __device__ __forceinline__ void copy_rows(KeyTile tile, const typename SharedWorkTile<kDType>::Rows& rows,
                                            const Heads& cache, CacheLayout layout, int dim, int step) const {
    if constexpr (kTile.general) {
      if (problem_.pages.present()) {
        const Sequence& sequence = work_tile_.sequence;
        const KeyRange wanted{sequence.mask.first_key(work_tile_.first_query), sequence.mask.keys};
        return PagedRows{problem_.pages, cache, layout, dim, sequence.index, work_tile_.kv_head, wanted}
            .copy_to<kTile.threads(), kDType>(tile, work_tile_.first_key + (step * kTile.keys));
      }
    }
    rows.from(listed(step).index * kTile.keys).template copy_to<kTile.threads()>(tile, dim);
  }

  __device__ __forceinline__ void copy_keys(int step) const {
    copy_rows(keys(step), work_tile_.k, problem_.k, parameters_.k_layout, problem_.dim, step);
  }
  __device__ __forceinline__ void copy_values(int step) const {
    if constexpr (kTile.fp8) {
      const auto* block = static_cast<const std::byte*>(problem_.v.data) +
                          problem_.v.offset(work_tile_.first_entry + step, work_tile_.kv_head, 0);
      values(step).template copy_from<kTile.threads()>(block, kFp8Keys, kTile.dim, kFp8Keys);
    } else {
      copy_rows(values(step), work_tile_.v, problem_.v, parameters_.v_layout, problem_.v_dim, step);
    }
  }

  __device__ __forceinline__ void load_queries() {
    const auto rows = SharedWorkTile<kDType>::Rows::of_queries(problem_.q, work_tile_.sequence, work_tile_.head,
                                                               work_tile_.first_query);
    if constexpr (kTile.queries_in_registers) {
      rows.from(first_row()).load(queries_, problem_.dim);
    } else {
      rows.template copy_to<kTile.threads()>(queries(0), problem_.dim);
    }
  }

  __device__ __forceinline__ void multiply_keys(Scores (&scores)[kStrips], int step) const {
    gpu::multiply_patches<kDType, kDepth, kDType, kTile.keys, /*kFastSums=*/true>(
        scores,
        [&](int strip, int depth) {
          return kTile.queries_in_registers ? queries_[strip][depth] : queries(first_row()).left(strip, depth);
        },
        [&](int key, int depth) { return keys(step).right(key, depth); });
  }

  // The exponentials follow the last branch, so that ptxas can spread them over the next GEMM.
  __device__ __forceinline__ void online_softmax(Scores (&scores)[kStrips]) {
    const float scale = kTile.general ? GeneralForwardStep::folded_scale(problem_.modifiers, work_tile_)
                                      : work_tile_.score.folded_scale();
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      if (Factors rescale;
          softmax_[strip].update_max(scores[strip], scale, /*must_move=*/false, /*may_fall=*/kTile.fp8, rescale))
        for_each_value(acc_[strip], [&](float& sum, int row, int) { sum *= rescale[row]; });
    }
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) softmax_[strip].exponentiate(scores[strip], scale);
  }

  __device__ __forceinline__ void multiply_values(const Scores (&weights)[kStrips], int step) {
    constexpr DType kWeightType = kTile.fp8 ? DType::e4m3 : kDType;
    gpu::multiply_patches<kWeightType, kTile.keys * size_of(kDType) / gpu::kPatchBytes, kDType>(
        acc_, [&](int strip, int key) { return gpu::patch_of<kWeightType>(weights[strip], key); },
        [&](int column, int key) {
          return kTile.fp8 ? values(step).right(column, key) : values(step).right_transposed(key, column);
        });
  }

  __device__ __forceinline__ void write() const {
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      const Factors factors = finish_rows(problem_, work_tile_, row_of(strip), softmax_[strip]);
      const auto rows = HeadRows<>::of_queries(problem_.out, work_tile_.sequence, work_tile_.head,
                                               work_tile_.first_query + row_of(strip));
      if (kTile.fp8 ? problem_.out.dtype == DType::fp16 : kDType == DType::fp16) {
        rows.template write<DType::fp16>(acc_[strip], factors, problem_.v_dim);
      } else {
        rows.template write<DType::bf16>(acc_[strip], factors, problem_.v_dim);
      }
    }
  }

  const ForwardParameters& parameters_;
  const Problem& problem_;
  const SharedWorkTile<kDType>& work_tile_;
  gpu::Patch queries_[kStrips][kDepth];
  gpu::Fragment<kTile.dim> acc_[kStrips] = {};
  Softmax<kTile.fp8> softmax_[kStrips] = {};
};

template <std::size_t kIndex, DType kDType, int kThreads = kForwardTiles[kIndex].threads(),
          int kBlocks = kForwardTiles[kIndex].blocks>
__global__ void __launch_bounds__(kThreads, kBlocks)
    attention_forward(const __grid_constant__ ForwardParameters parameters) {
  constexpr ForwardTile kTile = kForwardTiles[kIndex];
  using WorkTile = SharedWorkTile<kDType>;
  static_assert(sizeof(WorkTile) <= kWorkTileBytes);
  const Problem& problem = parameters.problem;
  auto& work_tile = *reinterpret_cast<WorkTile*>(gpu::dynamic_shared_memory() + kTile.work_tile_at());
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();
  if (threadIdx.x == 0) {
    const ForwardWorkTile own =
        listed_work_tile(problem, kTile.tiling(), parameters.order.at(static_cast<int>(blockIdx.x)), parameters.steps);
    work_tile = {own, WorkTile::Rows::of_keys(problem.k, own.sequence, own.kv_head, own.first_key),
                 WorkTile::Rows::of_keys(problem.v, own.sequence, own.kv_head, own.first_key)};
  }
  __syncthreads();
  if (work_tile.steps != kSkip) ForwardWarp<kTile, kDType>(parameters, work_tile).run();
}

}  // namespace

ForwardKernel forward_instance(std::size_t tile, DType dtype) {
  return [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    const ForwardKernel first[] = {attention_forward < kIndex,
                                   kForwardTiles[kIndex].fp8 ? DType::e4m3 : DType::fp16 > ...};
    const ForwardKernel second[] = {attention_forward < kIndex,
                                    kForwardTiles[kIndex].fp8 ? DType::e5m2 : DType::bf16 > ...};
    return dtype == DType::fp16 || dtype == DType::e4m3 ? first[tile] : second[tile];
  }(std::make_index_sequence<kForwardTiles.size()>{});
}

}  // namespace ridgeline::ops::attention::sm80
