// A block streams a token's logits: once for the loss, and once for the gradient.
#include <algorithm>
#include <bit>

#include "kernel/launch_order.cuh"
#include "kernel/reduce.cuh"
#include "kernel/vector_access.cuh"
#include "ops/cross_entropy/kernels.h"
#include "ops/cross_entropy/token.h"
#include "runtime/cuda/launch.h"
#include "runtime/elements.h"

namespace ridgeline::ops::cross_entropy {

__device__ inline Summary Summary::over_lanes(int lanes) const {
  return {powers.over_lanes(lanes), distances.over_lanes(lanes)};
}

namespace {

constexpr int kMostThreads = 1024;
constexpr int kLoads = 4;  // that a thread has in flight

struct Parameters {
  Problem problem;
  bool sums_in_order;  // whatever the row's alignment
};

template <class T>
class BlockRow {
 public:
  __device__ __forceinline__ BlockRow(const Parameters& parameters, std::int64_t token)
      : parameters_(parameters), token_(token), logits_(problem().template at<T>(problem().logits, token)) {}

  static __device__ __forceinline__ bool leads() { return threadIdx.x == 0; }

  __device__ __forceinline__ float logit(int index) const {
    return static_cast<float>(logits_[index * problem().logits.step]);
  }

  __device__ __forceinline__ Summary summarise(const SummaryFormula& formula) const {
    __shared__ Summary of_warps[kMostThreads / gpu::kWarpThreads];
    Summary own = Summary::none();
    if (const Parts& parts = problem().parts; parts.data != nullptr) {
#pragma unroll 4
      for (auto part = static_cast<int>(threadIdx.x); part < parts.count; part += static_cast<int>(blockDim.x))
        own.powers = own.powers.merged_with(parts.at(token_, part));
    } else {
      for_each_piece</*kBackwards=*/false>(!parameters_.sums_in_order, /*reads=*/true,
                                           [&](const auto& piece, int) { formula.add(own, piece); });
    }
    own = own.over_lanes(gpu::kWarpThreads);
    __syncthreads();  // the last token's are read
    if (gpu::lane_index() == 0) of_warps[threadIdx.x / gpu::kWarpThreads] = own;
    __syncthreads();
    return gpu::merge_all(of_warps, static_cast<int>(blockDim.x) / gpu::kWarpThreads);
  }

  // From the end, which L2 still holds if the row was just summarised.
  __device__ __forceinline__ void write(const GradientFormula& formula) const {
    T* const dlogits = problem().template at<T>(problem().dlogits, token_);
    const std::int64_t step = problem().dlogits.step;
    const bool lines_up = step == 1 && before_vector(dlogits) == before_vector(logits_);
    for_each_piece</*kBackwards=*/true>(lines_up, formula.reads, [&](auto piece, int first) {
      formula.replace(piece, first);
      if constexpr (sizeof(piece) == sizeof(float)) {
        gpu::store_element_if(true, dlogits + (first * step), gpu::pack_word<T>(piece[0], 0));
      } else {
        gpu::store_vector_if(true, dlogits + first, gpu::pack_vector<T>([&](int i) { return piece[i]; }));
      }
    });
  }

 private:
  static constexpr int kPerVector = sizeof(gpu::Vector) / sizeof(T);

  __device__ __forceinline__ const Problem& problem() const { return parameters_.problem; }

  static __device__ __forceinline__ int before_vector(const T* start) {
    return static_cast<int>(-reinterpret_cast<std::uintptr_t>(start) % sizeof(gpu::Vector) / sizeof(T));
  }

  // Calls use(piece, its first class): on the aligned vectors, and then on each element before and after them.
  template <bool kBackwards, class Use>
  __device__ __forceinline__ void for_each_piece(bool in_vectors, bool reads, Use use) const {
    const int classes = problem().classes;
    const int head = in_vectors && problem().logits.step == 1 ? min(before_vector(logits_), classes) : classes;
    const int vectors = (classes - head) / kPerVector;
    const int body = vectors * kPerVector;
    stream<kPerVector>(vectors, reads, use,
                       [=](int i) { return head + (kPerVector * (kBackwards ? vectors - 1 - i : i)); });
    stream<1>(classes - body, reads, use, [=](int i) { return i < head ? i : i + body; });
  }

  template <int kWidth, class Use, class FirstClass>
  __device__ __forceinline__ void stream(int pieces, bool reads, Use use, FirstClass first_class) const {
    const auto threads = static_cast<int>(blockDim.x);
#pragma unroll 1
    for (auto start = static_cast<int>(threadIdx.x); start < pieces; start += kLoads * threads) {
      std::array<gpu::Vector, kLoads> loaded{};
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        const int index = start + (i * threads);
        if constexpr (kWidth == 1) {
          gpu::load_element_if(reads && index < pieces, loaded[i][0],
                               logits_ + (first_class(index) * problem().logits.step));
        } else {
          gpu::load_vector_if(reads && index < pieces, loaded[i], logits_ + first_class(index));
        }
      }
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        const int index = start + (i * threads);
        Piece<kWidth> piece;
#pragma unroll
        for (int j = 0; j < kWidth; ++j)
          piece[j] = gpu::unpack<T>(loaded[i][j / gpu::kPerWord<T>], j % gpu::kPerWord<T>);
        if (index < pieces) use(piece, first_class(index));
      }
    }
  }

  const Parameters& parameters_;
  std::int64_t token_;
  const T* logits_;
};

template <class T>
__global__ void __launch_bounds__(kMostThreads, 1) cross_entropy_block(const __grid_constant__ Parameters parameters) {
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();
  for (std::int64_t token = blockIdx.x; token < parameters.problem.tokens; token += gridDim.x) {
    run_token(parameters.problem, token, BlockRow<T>(parameters, token));
  }
}

}  // namespace

void run_sm80_block(const Problem& problem, const Call& call) {
  const bool invariant = call.context.batch_invariant;
  // With one block to an SM, fewer rows compete for L2 between their two passes.
  const bool reads_twice =
      problem.losses.data != nullptr && problem.dlogits.data != nullptr && problem.parts.data == nullptr && !invariant;
  const auto vectors = static_cast<unsigned>(problem.classes / (sizeof(gpu::Vector) / size_of(problem.dtype)));
  const unsigned threads = std::clamp<unsigned>(std::bit_floor(vectors / kLoads), gpu::kWarpThreads,
                                                reads_twice ? kMostThreads : kMostThreads / 2);
  const auto blocks = static_cast<unsigned>(std::min<std::int64_t>(problem.tokens, 1 << 16));
  with_float_type(problem.dtype, [&]<class T>(std::type_identity<T>) {
    gpu::launch(cross_entropy_block<T>, {blocks, threads}, call.context, Parameters{problem, invariant});
  });
}

}  // namespace ridgeline::ops::cross_entropy
