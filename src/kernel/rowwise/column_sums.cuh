#pragma once

#include <cstdint>

#include "kernel/reduce.cuh"
#include "kernel/rowwise/share.cuh"

namespace ridgeline::rowwise {

// A block's part of Problem::gradient(which). Each thread sums its columns over its rows, in registers or in shared
// memory of its own. Several teams' sums are added up in shared memory.
template <class Traits>
class ColumnSums {
 public:
  using Share = typename Traits::Share;

  __device__ __forceinline__ ColumnSums(const Parameters& parameters, int which)
      : parameters_(parameters),
        which_(which),
        wanted_(parameters.problem.gradient(which).data != nullptr),
        mine_(packs_of(threadIdx.x + (threadIdx.y * blockDim.x))) {
    if constexpr (!Traits::kSumsInRegisters) for_each_of_mine([](float& sum, int /*i*/) { sum = 0; });
  }

  template <class Term>
  __device__ __forceinline__ void add(Term term) {
    if constexpr (Traits::kSumsInRegisters) {
      Share::for_each([&](int i) { held_[i] += term(i); });
    } else {
      for_each_of_mine([&](float& sum, int i) { sum += term(i); });
    }
  }

  // The whole block must call it, and its teams must share a body. Each team adds up some of the runs of consecutive
  // packs, a pack to a thread, so that the stores are dense.
  __device__ __forceinline__ void write(const Span& span, int group) const {
    if (!wanted_) return;
    if constexpr (Traits::kSumsInRegisters) for_each_of_mine([&](float& sum, int i) { sum = held_[i]; });
    __syncthreads();
    const unsigned thread = threadIdx.x;
#pragma unroll 1
    for (unsigned run = threadIdx.y; run < kPacks; run += blockDim.y) {
      const unsigned slot = run / kPacksPerSlot;
      const unsigned pack = (run % kPacksPerSlot * blockDim.x) + thread;  // among the team's, in that slot
      const auto offset = static_cast<int>((slot * span.step) + (pack * kPackSize) - (thread * Share::kWidth));
      if (offset >= span.reach) break;
      store(over_teams<Pack>(packs_of(pack / kPacksPerSlot) + (slot * kPacksPerSlot) + (pack % kPacksPerSlot)), group,
            span.first + offset);
    }
    if (Share::kLayout == Layout::peeled && span.has_loose && threadIdx.y == blockDim.y - 1) {
      store(over_teams<gpu::Sums<1>>(packs_of(thread) + kPacks), group, span.first + span.loose);
    }
  }

  // As write(), without a barrier, for a block that is one team of whole warps and one of several groups.
  __device__ __forceinline__ void write_by_warps(const Span& span, int group) const {
    static_assert(Traits::kSumsInRegisters && Share::kLayout == Layout::peeled);
    if (!wanted_) return;
    std::array<Pack, kPacks> packs;
#pragma unroll
    for (int i = 0; i < Share::kLoose; ++i) packs[i / kPackSize].values[i % kPackSize] = held_[i];
    if constexpr (kPacksPerSlot > 1) {  // lanes trade packs, so that the stores are dense
#pragma unroll
      for (int p = 0; p < kPacks; ++p) mine_[p] = packs[p];
      __syncwarp();
    }
    const int lane = static_cast<int>(threadIdx.x % gpu::kWarpThreads);
    float* first = parameters_.group_sums.data + (group * parameters_.group_sums.pitch) + span.first;
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      const int slot = p / kPacksPerSlot;
      const int pack = (p % kPacksPerSlot * gpu::kWarpThreads) + lane;  // among the warp's, in that slot
      if constexpr (kPacksPerSlot > 1) {
        packs[p] =
            packs_of(threadIdx.x - lane + (pack / kPacksPerSlot))[(slot * kPacksPerSlot) + (pack % kPacksPerSlot)];
      }
      const int offset = (slot * span.step) + (pack * kPackSize) - (lane * Share::kWidth);
      gpu::store_vector_if(offset < span.reach, first + offset,
                           gpu::pack_vector<float>([&](int i) { return packs[p].values[i]; }));
    }
    gpu::store_element_if(span.has_loose, first + span.loose, __float_as_uint(held_[Share::kLoose]));
  }

 private:
  using Weight = typename Traits::Weight;
  static constexpr int kPackSize = std::min(Share::kWidth, 4);
  static constexpr int kPacksPerSlot = Share::kWidth / kPackSize;
  static constexpr int kPacks = Share::kSlots * kPacksPerSlot;  // of a thread; its loose column's comes after them
  static constexpr int kPitch = column_sums_per_thread(Share::kLayout, Share::kWidth, Share::kSlots) / kPackSize;
  using Pack = gpu::Sums<kPackSize>;

  __device__ __forceinline__ Pack* packs_of(unsigned rank) const {
    extern __shared__ float4 column_sums[];
    return reinterpret_cast<Pack*>(column_sums) + ((rank + (which_ * blockDim.x * blockDim.y)) * kPitch);
  }

  template <class Update>
  __device__ __forceinline__ void for_each_of_mine(Update update) const {
    if (!wanted_) return;
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      Pack sums = mine_[p];
#pragma unroll
      for (int i = 0; i < kPackSize; ++i) update(sums.values[i], (p * kPackSize) + i);
      mine_[p] = sums;
    }
    if constexpr (Share::kLayout == Layout::peeled) update(mine_[kPacks].values[0], Share::kLoose);
  }

  // Adds a pack of the first team, or only its first sum, to the same of every other team.
  template <class Sums>
  __device__ __forceinline__ static Sums over_teams(const Pack* pack) {
    Sums sums = *reinterpret_cast<const Sums*>(pack);
#pragma unroll 1
    for (unsigned team = 1; team < blockDim.y; ++team) {
      pack += blockDim.x * kPitch;
      sums = sums.merged_with(*reinterpret_cast<const Sums*>(pack));
    }
    return sums;
  }

  template <int kCount>
  __device__ __forceinline__ void store(const gpu::Sums<kCount>& sums, int group, std::int64_t column) const {
    if (parameters_.group_sums.data != nullptr) {
      const auto [data, pitch] = parameters_.group_sums.of(which_, parameters_.tiling.groups);
      *reinterpret_cast<gpu::Sums<kCount>*>(data + (group * pitch) + column) = sums;
      return;
    }
    const ColumnVector& gradient = parameters_.problem.gradient(which_);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      Weight* target = static_cast<Weight*>(gradient.data) + ((column + i) * gradient.stride);
      gpu::store_element_if(true, target, gpu::pack_word<Weight>(sums.values[i], 0));
    }
  }

  const Parameters& parameters_;
  int which_;
  bool wanted_;
  Pack* mine_;
  typename Share::Floats held_{};
};

}  // namespace ridgeline::rowwise
