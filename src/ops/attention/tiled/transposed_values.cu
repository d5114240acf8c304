#include "kernel/launch_order.cuh"
#include "kernel/warp.cuh"
#include "ops/attention/tiled/transposed_values.h"
#include "runtime/cuda/launch.h"

namespace ridgeline::ops::attention {
namespace {

constexpr int kThreads = 256;

struct TransposeParameters {
  Heads v;
  Blocks blocks;
  int dim;
  uint4* copy;
};

// A block takes a block of keys, and a thread 16 keys of 4 columns. A warp then reads and writes whole sectors.
__global__ void __launch_bounds__(kThreads)
    attention_transpose_values(const __grid_constant__ TransposeParameters parameters) {
  const auto& [v, blocks, dim, copy] = parameters;
  const int lane = gpu::lane_index();
  const auto warp = static_cast<int>(threadIdx.x / gpu::kWarpThreads);
  const int key_group = (lane / 8) + (4 * (warp % 2));
  const int column = (4 * (lane % 8)) + (32 * (warp / 2));
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();

  const Blocks::Place place = blocks.locate(static_cast<int>(blockIdx.x % blocks.count()));
  const int rows = column < dim ? place.rows - (16 * key_group) : 0;
  const auto* from = static_cast<const std::byte*>(v.data) + column +
                     v.offset(place.sequence, static_cast<int>(blockIdx.x / blocks.count()),
                              blocks.rows.begin(place.sequence) + place.row + (16 * key_group));
  std::uint32_t keys[16];
#pragma unroll
  for (int key = 0; key < 16; ++key)
    keys[key] = key < rows ? *reinterpret_cast<const std::uint32_t*>(from + (key * v.row_stride)) : 0;

  constexpr int kLineVectors = kFp8Keys / sizeof(uint4);
  const unsigned tile_dim = blockDim.x / 2;
  uint4* to = copy + (((std::int64_t{blockIdx.x} * tile_dim) + column) * kLineVectors) + key_group;
#pragma unroll
  for (unsigned i = 0; i < 4; ++i) {
    const auto pair = [&](int key) { return __byte_perm(keys[key], keys[key + 1], 0x40 + (0x11 * i)); };
    const auto word = [&](int key) { return __byte_perm(pair(key), pair(key + 8), 0x5410); };
    to[i * kLineVectors] = {word(0), word(2), word(4), word(6)};
  }
}

}  // namespace

TransposedValues::TransposedValues(const Problem& problem, int tile_dim, const Context& context)
    : extents_{problem.sequences.key_blocks(kFp8Keys).count(), problem.kv_heads, tile_dim, kFp8Keys},
      dtype_(problem.v.dtype),
      scratch_(context, {{data_, std::int64_t{extents_.batch} * extents_.heads * tile_dim * kFp8Keys}}) {
  const Blocks blocks = problem.sequences.key_blocks(kFp8Keys);
  gpu::launch(attention_transpose_values,
              {static_cast<unsigned>(problem.kv_heads * blocks.count()), static_cast<unsigned>(2 * tile_dim)}, context,
              {problem.v, blocks, problem.v_dim, reinterpret_cast<uint4*>(data_)});
}

}  // namespace ridgeline::ops::attention
