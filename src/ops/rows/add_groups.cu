#include "ops/rows/add_groups.h"

#include <algorithm>
#include <type_traits>

#include "kernel/launch_order.cuh"
#include "kernel/vector_access.cuh"
#include "runtime/cuda/launch.h"

namespace ridgeline::ops::rows {
namespace {

constexpr int kMostSlices = 32;

struct Addition {
  GroupSums sums[2];  // by blockIdx.y
  ColumnVector gradients[2];
  std::int64_t columns;
  int groups;
};

// A block has kSlices threads for each of its columns, and they share the column's groups.
template <int kSlices>
struct Shape {
  static constexpr int kColumns = std::max(32, 256 / kSlices);
  static constexpr int kThreads = kSlices * kColumns;
  static constexpr int kLoads = kSlices < 8 ? 8 : 16;  // that a thread has in flight
  static constexpr int kGroups = kSlices * kLoads;     // in one round of loads
};

// Adds term(kFirst) and the next kCount - 1 in a tree, whose additions need not wait for each other.
template <int kCount, int kFirst = 0, class Term>
__device__ __forceinline__ float sum_of(Term term) {
  if constexpr (kCount == 1) {
    return term(kFirst);
  } else {
    return sum_of<kCount / 2, kFirst>(term) + sum_of<kCount / 2, kFirst + (kCount / 2)>(term);
  }
}

// The kernel is all latency, so its shape and dtype are compiled in.
template <class Weight, int kSlices>
__global__ void __launch_bounds__(Shape<kSlices>::kThreads, 1)
    add_groups_kernel(const __grid_constant__ Addition addition) {
  using S = Shape<kSlices>;
  const int slice = static_cast<int>(threadIdx.x / S::kColumns);
  const std::int64_t column = (std::int64_t{blockIdx.x} * S::kColumns) + (threadIdx.x % S::kColumns);
  const GroupSums& sums = addition.sums[blockIdx.y];
  const ColumnVector& gradient = addition.gradients[blockIdx.y];
  // More than 8 groups are all on the card at once, so their sums are few enough for cheaper offsets.
  auto pitch = static_cast<std::conditional_t<kSlices == 1, std::int64_t, int>>(sums.pitch);
  const float* first = sums.data + (slice * pitch) + column;
  Weight* target = static_cast<Weight*>(gradient.data) + (column * gradient.stride);
  int groups_left = column < addition.columns ? addition.groups - slice : 0;
  asm volatile("" : "+l"(first), "+l"(target), "+r"(groups_left));
  if constexpr (kSlices > 1) asm volatile("" : "+r"(pitch));  // an address then takes one instruction
  const bool stores = slice == 0 && groups_left > 0;
  gpu::preload_parameters(addition);  // with the asm, keeps the work above ahead of the wait
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();

  const auto take_round = [&] {
    std::array<std::uint32_t, S::kLoads> words{};
#pragma unroll
    for (int i = 0; i < S::kLoads; ++i) {
      gpu::load_element_if(i * kSlices < groups_left, words[i], first + (i * kSlices * pitch));
    }
    first += S::kGroups * pitch;
    return sum_of<S::kLoads>([&](int i) { return __uint_as_float(words[i]); });
  };
  float sum = take_round();
  if constexpr (kSlices == kMostSlices) {
#pragma unroll 1
    for (groups_left -= S::kGroups; groups_left > 0; groups_left -= S::kGroups) sum += take_round();
  }

  if constexpr (kSlices > 1) {
    __shared__ float slices[S::kThreads];
    slices[threadIdx.x] = sum;
    __syncthreads();
    if (slice != 0) return;
    sum = sum_of<kSlices>([&](int i) { return slices[(i * S::kColumns) + threadIdx.x]; });
  }
  gpu::store_element_if(stores, target, gpu::pack_word<Weight>(sum, 0));
}

// With the fewest slices that load every group in one round.
template <class Weight, int kSlices = 1>
void launch_addition(const Addition& addition, unsigned count, const Context& context) {
  using S = Shape<kSlices>;
  if constexpr (kSlices < kMostSlices) {
    if (addition.groups > S::kGroups) return launch_addition<Weight, 2 * kSlices>(addition, count, context);
  }
  const auto blocks = static_cast<unsigned>(ceil_div(addition.columns, S::kColumns));
  gpu::launch(add_groups_kernel<Weight, kSlices>, {.grid = dim3(blocks, count), .block = S::kThreads}, context,
              addition);
}

}  // namespace

void add_groups(const Parameters& parameters, const Context& context) {
  const Problem& problem = parameters.problem;
  Addition addition{{}, {}, problem.columns, parameters.tiling.groups};
  unsigned count = 0;
  for (int which = 0; which < 2; ++which) {
    if (problem.gradient(which).data == nullptr) continue;
    addition.sums[count] = parameters.group_sums.of(which, addition.groups);
    addition.gradients[count++] = problem.gradient(which);
  }
  if (problem.weight_dtype == DType::fp16) return launch_addition<__half>(addition, count, context);
  if (problem.weight_dtype == DType::bf16) return launch_addition<__nv_bfloat16>(addition, count, context);
  launch_addition<float>(addition, count, context);
}

}  // namespace ridgeline::ops::rows
