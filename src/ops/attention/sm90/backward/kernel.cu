// The persistent backward kernel. One warp draws tasks and streams their queries, one loads their keys, and one for
// each consumer adds its pieces of dq to scratch.
#include <cuda/atomic>
#include <utility>

#include "cuda/common/launch_order.cuh"
#include "ops/attention/sm90/backward/consumer.cuh"

namespace ridgeline::ops::attention::sm90::backward {
namespace {

enum Role : std::uint8_t { kQueryLoader, kKeyLoader, kFirstWriter };

template <Tile kTile>
__device__ __forceinline__ BackwardStep step_of(const Parameters& parameters, const Task& task, int index) {
  return BackwardStep::of(task, index, parameters.group, kTile.queries(), parameters.workspace.blocks);
}

template <Tile kTile>
__device__ __forceinline__ void load_queries(const Parameters& parameters) {
  using Q = Stages<kTile.ring(kQ)>;
  using Dout = Stages<kTile.ring(kDout)>;
  gpu::RingWriter q_ring = Q::writer();
  gpu::RingWriter dout_ring = Dout::writer();
  Tasks::draw_all(parameters.workspace.list, [&](const Task& task) {
#pragma unroll 1
    for (int index = gpu::uniform(task.steps) - 1; index >= 0; --index) {
      const BackwardStep step = step_of<kTile>(parameters, task, index);
      fill_next</*kEachStep=*/true>(q_ring, Q::kBytes, [&](int slot) {
        const Map& map = parameters.maps[kQ];
        Q::load(slot, map, map.of_queries(task.sequence, step.head), step.query);
      });
      fill_next</*kEachStep=*/true>(dout_ring, Dout::kBytes + (2 * kTile.term_bytes()), [&](int slot) {
        const Map& map = parameters.maps[kDout];
        Dout::load(slot, map, map.of_queries(task.sequence, step.head), step.query);
        const std::int64_t first = std::int64_t{step.block} * kTile.queries();
        const RowTerms& terms = parameters.workspace.terms;
        gpu::Barrier& full = Dout::barriers()[slot].full;
        gpu::load_bytes(terms_in<kTile>(slot), terms.log2_totals + first, kTile.term_bytes(), full);
        gpu::load_bytes(terms_in<kTile>(slot) + kTile.queries(), terms.means + first, kTile.term_bytes(), full);
      });
    }
  });
  q_ring.wait_until_drained();
}

template <Tile kTile>
__device__ __forceinline__ void load_keys(const Parameters& parameters) {
  using K = Stages<kTile.ring(kK)>;
  using V = Stages<kTile.ring(kV)>;
  gpu::RingWriter k_ring = K::writer();
  gpu::RingWriter v_ring = V::writer();
  Tasks::for_each([&](const Task& task, int steps) {
    if (steps == 0) return;
    const auto load = [&]<class Ring>(Ring /*stages*/, gpu::RingWriter& ring, const Map& map) {
      fill_next</*kEachStep=*/false>(ring, Ring::kBytes, [&](int slot) {
        Ring::load(slot, map, map.of_keys(task.sequence, task.kv_head), task.first_key);
      });
    };
    // Of two single slots, that of the values empties first.
    if (kTile.k_stages > 1) load(K{}, k_ring, parameters.maps[kK]);
    load(V{}, v_ring, parameters.maps[kV]);
    if (kTile.k_stages == 1) load(K{}, k_ring, parameters.maps[kK]);
  });
}

// One lane calls this. The slot is released as soon as it has been read.
template <Tile kTile>
__device__ __forceinline__ void add_piece(const Parameters& parameters, int consumer, int piece, int turn) {
  const bool in_turn = parameters.problem.deterministic;
  const cuda::atomic_ref<int, cuda::thread_scope_device> turns(parameters.workspace.turns[piece]);
  if (in_turn) {
    while (turns.load(cuda::memory_order_acquire) != turn) {
    }
    cuda::ptx::fence_proxy_async(cuda::ptx::space_global);
  }
  gpu::add_floats(parameters.workspace.pieces + (std::int64_t{piece} * kPieceFloats), PieceRing<kTile>::piece(consumer),
                  kPieceBytes);
  gpu::commit_stores();
  gpu::wait_until_stores_read();
  PieceRing<kTile>::barriers(consumer)->empty.arrive();
  if (in_turn) {
    gpu::wait_until_stores_end();
    turns.store(turn + 1, cuda::memory_order_release);
  }
}

template <Tile kTile>
__device__ __forceinline__ void write_pieces(const Parameters& parameters, int consumer) {
  gpu::RingReader ring(PieceRing<kTile>::barriers(consumer), 1);
  Tasks::for_each([&](const Task& task, int steps) {
#pragma unroll 1
    for (int index = steps - 1; index >= 0; --index) {
      const BackwardStep step = step_of<kTile>(parameters, task, index);
      const int first = (step.block * kTile.tiling().block_pieces()) + (task.slice * kStepPieces);
      const int turn = turn_at(task, kTile.tiling(), step.query);
#pragma unroll 1
      for (int piece = consumer; piece < kStepPieces; piece += kTile.consumers, ring.advance()) {
        ring.wait_full();
        if (gpu::elect_one()) add_piece<kTile>(parameters, consumer, first + piece, turn);
        __syncwarp();
      }
    }
  });
}

template <Tile kTile>
__device__ __forceinline__ void set_up(const Parameters& parameters) {
  constexpr int kConsumerWarps = kTile.consumers * gpu::kWarpgroupWarps;
  for (const Map& map : parameters.maps) gpu::prefetch_map(map.descriptor);
  Stages<kTile.ring(kQ)>::init(1, kConsumerWarps);
  Stages<kTile.ring(kDout)>::init(1, kConsumerWarps);
  Stages<kTile.ring(kK)>::init(1, kConsumerWarps);
  Stages<kTile.ring(kV)>::init(1, kConsumerWarps);
  Stages<kTile.ring(kDscores)>::init(kConsumerWarps, 1);
  for (int consumer = 0; consumer < kTile.consumers; ++consumer)
    PieceRing<kTile>::barriers(consumer)->init(gpu::kWarpgroupWarps, 1);
  Tasks::init(1 + kTile.consumers + kConsumerWarps);
  gpu::publish_barriers();
}

template <std::size_t kIndex, DType kDType, int kThreads = kTiles[kIndex].threads()>
__global__ void __launch_bounds__(kThreads, 1) attention_backward(const __grid_constant__ Parameters parameters) {
  constexpr Tile kTile = kTiles[kIndex];
  const int warp = gpu::warp_index();
  if (warp == 0 && gpu::elect_one()) set_up<kTile>(parameters);
  __syncthreads();
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();
  if (warp < gpu::kWarpgroupWarps) {
    if constexpr (kTile.consumers > 1) gpu::shrink_registers<24>();
    if (warp == kQueryLoader) {
      load_queries<kTile>(parameters);
    } else if (warp == kKeyLoader) {
      load_keys<kTile>(parameters);
    } else if (warp < kFirstWriter + kTile.consumers) {
      write_pieces<kTile>(parameters, warp - kFirstWriter);
    }
  } else {
    if constexpr (kTile.consumers > 1) gpu::grow_registers<240>();
    using Own = Consumer<kTile, kDType>;
    typename Own::Sums dk;
    typename Own::Sums dv;
    Own(parameters, warp - gpu::kWarpgroupWarps, dk, dv).run();
  }
}

}  // namespace

KernelFunction instance(std::size_t tile, DType dtype) {
  return [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    const KernelFunction fp16[] = {attention_backward<kIndex, DType::fp16>...};
    const KernelFunction bf16[] = {attention_backward<kIndex, DType::bf16>...};
    return dtype == DType::fp16 ? fp16[tile] : bf16[tile];
  }(std::make_index_sequence<kTiles.size()>{});
}

}  // namespace ridgeline::ops::attention::sm90::backward
