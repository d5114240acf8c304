#include <climits>

#include "kernel/widen.cuh"
#include "ops/attention/scalar.h"
#include "ops/attention/tiled/aligned_copies.h"
#include "ops/steps.cuh"

namespace ridgeline::ops::attention {
namespace {

struct CopyRows : AlignedCopies::Copy {
  int columns;  // those past the dim are zeroed

  RIDGELINE_HOST_DEVICE std::int64_t items() const {
    return std::int64_t{extents.batch} * extents.heads * extents.length;
  }

  __device__ __forceinline__ void operator()(std::int64_t item, WarpLanes lanes) const {
    const std::int64_t matrix = item / extents.length;
    const auto row = static_cast<int>(item % extents.length);
    const auto head = static_cast<int>(matrix % extents.heads);
    const auto batch = static_cast<int>(matrix / extents.heads);
    const RowOf source(from, batch, head, row);
    const RowOf target(to, batch, head, row);
    for (int column = lanes.index; column < columns; column += WarpLanes::kCount) {
      const bool exists = column < extents.dim;
      if (is_fp8(to.dtype)) {
        static_cast<std::byte*>(to.data)[target.at(column)] =
            exists ? static_cast<const std::byte*>(from.data)[source.at(column)] : std::byte{};
      } else {
        to.store(target.at(column), exists ? from.load(source.at(column)) : 0);
      }
    }
  }
};

constexpr int kWidenThreads = 256;
constexpr int kWidenRows = 64;    // of a block
constexpr int kWidenColumns = 8;  // of a thread at a time

// From fp8 to 16 bits, near the speed of memory.
template <DType kDType>
__global__ void __launch_bounds__(kWidenThreads) attention_widen(const __grid_constant__ AlignedCopies::Copy copy) {
  constexpr int kRowLanes = 8;
  const auto& [from, to, extents] = copy;
  const unsigned blocks = ceil_div(extents.length, kWidenRows);
  const auto matrix = static_cast<int>(blockIdx.x / blocks);
  const auto first_row = static_cast<int>((blockIdx.x % blocks * kWidenRows) + (threadIdx.x / kRowLanes));
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();
  const auto start = [&](const Heads& tensor, int row) {
    return tensor.offset(matrix / extents.heads, matrix % extents.heads, row);
  };
  for (int row = first_row; row < min(first_row + kWidenRows, extents.length); row += kWidenThreads / kRowLanes) {
    const auto* source = reinterpret_cast<const ushort4*>(static_cast<const std::byte*>(from.data) + start(from, row));
    auto* target = reinterpret_cast<uint4*>(static_cast<std::uint16_t*>(to.data) + start(to, row));
    for (auto i = static_cast<int>(threadIdx.x % kRowLanes); i < extents.dim / kWidenColumns; i += kRowLanes) {
      target[i] = gpu::widen<kDType>(source[i], from.dtype);
    }
  }
}

void fill(const AlignedCopies::Copy& copy, const Context& context) {
  const auto& [from, to, extents] = copy;
  const std::int64_t blocks = std::int64_t{extents.batch} * extents.heads * ceil_div(extents.length, kWidenRows);
  if (from.dtype == to.dtype || !from.has_vectors_of(kWidenColumns) || extents.dim % kWidenColumns != 0 ||
      blocks == 0 || blocks > INT_MAX)
    return launch_step(CopyRows{copy, round_up(extents.dim, kVectorColumns)}, context);
  gpu::launch(to.dtype == DType::fp16 ? attention_widen<DType::fp16> : attention_widen<DType::bf16>,
              {static_cast<unsigned>(blocks), kWidenThreads}, context, copy);
}

}  // namespace

void AlignedCopies::for_input(Heads& tensor, const Extents& extents, DType dtype) {
  if (tensor.dtype == dtype && extents.dim % kVectorColumns == 0 && can_address_(tensor, extents, packed_)) return;
  const std::int64_t row = round_up(extents.dim, 16);
  const std::int64_t head = row * extents.length;
  const std::int64_t batch = head * extents.heads;
  std::byte* data = nullptr;
  scratch_.push_back({context_, {{data, batch * extents.batch * size_of(dtype)}}});
  const Heads copy{data, extents.batch > 1 ? batch : 0, head, row, 1, dtype};
  fill({tensor, copy, extents}, context_);
  tensor = copy;
}

// Copying it in keeps the rows of no sequence, which are already written.
void AlignedCopies::for_output(Heads& tensor, const Extents& extents) {
  const Heads original = tensor;
  for_input(tensor, extents, tensor.dtype);
  if (tensor.data != original.data) outputs_.push_back({tensor, original, extents});
}

void AlignedCopies::for_forward(Problem& problem, DType dtype) {
  for_input(problem.q, problem.q_extents(), dtype);
  if (!problem.pages.present()) {
    for_input(problem.k, problem.k_extents(), dtype);
    for_input(problem.v, problem.v_extents(), dtype);
  }
  for_output(problem.out, problem.out_extents());
}

void AlignedCopies::write_outputs_back() const {
  for (const Copy& copy : outputs_) launch_step(CopyRows{copy, copy.extents.dim}, context_);
}

}  // namespace ridgeline::ops::attention
