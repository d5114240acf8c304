// The persistent backward kernel. One warp draws work tiles and streams their queries, one loads their keys, and up to
// dim 128 one for each consumer adds its pieces of dq to scratch.
#include <cuda/atomic>
#include <utility>

#include "ops/attention/sm90/backward/consumer.cuh"
#include "ops/attention/sm90/backward/roles.cuh"
#include "ops/attention/sm90/backward/wide_consumer.cuh"

namespace ridgeline::ops::attention::sm90::backward {
namespace {

enum Role : std::uint8_t { kQueryLoader, kKeyLoader, kFirstWriter };

template <Tile kTile>
__device__ __forceinline__ void load_queries(const Parameters& parameters) {
  using Q = Stages<kTile.pipeline(kQ)>;
  using Dout = Stages<kTile.pipeline(kDout)>;
  gpu::PipelineWriter q_pipeline = Q::writer();
  gpu::PipelineWriter dout_pipeline = Dout::writer();
  WorkTiles::draw_all(parameters.workspace.list, [&](const WorkTile& work_tile) {
#pragma unroll 1
    for (int index = gpu::uniform(work_tile.steps) - 1; index >= 0; --index) {
      const BackwardStep step = step_of<kTile>(parameters, work_tile, index);
      fill_next</*kEachStep=*/true>(q_pipeline, Q::kBytes, [&](int slot) {
        const Map& map = parameters.maps[kQ];
        Q::load(slot, map, map.of_queries(work_tile.sequence, step.head), step.query);
      });
      fill_next</*kEachStep=*/true>(dout_pipeline, Dout::kBytes + (2 * kTile.term_bytes()), [&](int slot) {
        const Map& map = parameters.maps[kDout];
        Dout::load(slot, map, map.of_queries(work_tile.sequence, step.head), step.query);
        const std::int64_t first = std::int64_t{step.block} * kTile.queries();
        const RowTerms& terms = parameters.workspace.terms;
        gpu::Barrier& full = Dout::barriers()[slot].full;
        gpu::load_bytes(terms_in<kTile>(slot), terms.log2_totals + first, kTile.term_bytes(), full);
        gpu::load_bytes(terms_in<kTile>(slot) + kTile.queries(), terms.means + first, kTile.term_bytes(), full);
      });
    }
  });
  q_pipeline.wait_until_drained();
}

template <Tile kTile>
__device__ __forceinline__ void load_keys(const Parameters& parameters) {
  using K = Stages<kTile.pipeline(kK)>;
  using V = Stages<kTile.pipeline(kV)>;
  gpu::PipelineWriter k_pipeline = K::writer();
  gpu::PipelineWriter v_pipeline = V::writer();
  WorkTiles::for_each([&](const WorkTile& work_tile, int steps) {
    if (steps == 0) return;
    const auto load = [&]<class Pipeline>(Pipeline /*stages*/, gpu::PipelineWriter& pipeline, const Map& map) {
      fill_next</*kEachStep=*/false>(pipeline, Pipeline::kBytes, [&](int slot) {
        Pipeline::load(slot, map, map.of_keys(work_tile.sequence, work_tile.kv_head), work_tile.first_key);
      });
    };
    load(K{}, k_pipeline, parameters.maps[kK]);
    load(V{}, v_pipeline, parameters.maps[kV]);
  });
}

// One lane calls this. The slot is released as soon as it has been read. Unless dq must be repeatable, only the first
// turn is awaited.
template <Tile kTile>
__device__ __forceinline__ void add_piece(const Parameters& parameters, gpu::PipelineReader& pipeline, int consumer,
                                          int piece, int turn) {
  const bool in_turn = parameters.problem.deterministic;
  const cuda::atomic_ref<int, cuda::thread_scope_device> turns(parameters.workspace.turns[piece]);
  if (turn > 0) {
    while (turns.load(cuda::memory_order_acquire) != (in_turn ? turn : 1)) {
    }
    cuda::ptx::fence_proxy_async(cuda::ptx::space_global);
  }
  pipeline.wait_full();
  float* const sums = parameters.workspace.pieces + (std::int64_t{piece} * kPieceFloats);
  const auto* const own = reinterpret_cast<const float*>(PiecePipeline<kTile>::piece(consumer));
  if (turn == 0) {
    gpu::store_bytes(sums, own, kPieceBytes);
  } else {
    gpu::add_floats(sums, own, kPieceBytes);
  }
  gpu::commit_stores();
  gpu::wait_until_stores_read();
  PiecePipeline<kTile>::barriers(consumer)->empty.arrive();
  if (in_turn || turn == 0) {
    gpu::wait_until_stores_end();
    turns.store(turn + 1, cuda::memory_order_release);
  }
}

template <Tile kTile>
__device__ __forceinline__ void write_pieces(const Parameters& parameters, int consumer) {
  gpu::PipelineReader pipeline(PiecePipeline<kTile>::barriers(consumer), 1);
  WorkTiles::for_each([&](const WorkTile& work_tile, int steps) {
#pragma unroll 1
    for (int index = steps - 1; index >= 0; --index) {
      const BackwardStep step = step_of<kTile>(parameters, work_tile, index);
      const int turn = parameters.workspace.turn_of<kTile.general()>(work_tile, kTile.tiling(), index, step.query);
      if (gpu::elect_one())
        add_piece<kTile>(parameters, pipeline, consumer, (step.block * kConsumers) + consumer, turn);
      __syncwarp();
      pipeline.advance();
    }
  });
}

template <Tile kTile>
__device__ __forceinline__ void set_up(const Parameters& parameters) {
  constexpr int kConsumerWarps = kConsumers * gpu::kWarpgroupWarps;
  for (const Map& map : parameters.maps) gpu::prefetch_map(map.descriptor);
  Stages<kTile.pipeline(kQ)>::init(1, kConsumerWarps);
  Stages<kTile.pipeline(kDout)>::init(1, kConsumerWarps);
  if constexpr (kTile.wide()) {
    Stages<kTile.pipeline(kK)>::init(1, gpu::kWarpgroupWarps);
    Stages<kTile.pipeline(kV)>::init(1, gpu::kWarpgroupWarps);
    Stages<kTile.pipeline(kShared)>::init(gpu::kWarpgroupWarps, gpu::kWarpgroupWarps);
    WorkTiles::init(1 + kConsumerWarps);
  } else {
    Stages<kTile.pipeline(kK)>::init(1, kConsumerWarps);
    Stages<kTile.pipeline(kV)>::init(1, kConsumerWarps);
    Stages<kTile.pipeline(kShared)>::init(kConsumerWarps, 1);
    for (int consumer = 0; consumer < kConsumers; ++consumer)
      PiecePipeline<kTile>::barriers(consumer)->init(gpu::kWarpgroupWarps, 1);
    WorkTiles::init(1 + kConsumers + kConsumerWarps);
  }
  gpu::publish_barriers();
}

template <Tile kTile, DType kDType>
__device__ __forceinline__ void consume(const Parameters& parameters, int warp) {
  if constexpr (!kTile.wide()) {
    gpu::Accumulator<kTile.dim> dk;
    gpu::Accumulator<kTile.dim> dv;
    Consumer<kTile, kDType>(parameters, warp, dk, dv).run();
  } else if (warp < gpu::kWarpgroupWarps) {
    WideConsumer<kTile, kDType, /*kOfValues=*/true>(parameters, warp).run();
  } else {
    WideConsumer<kTile, kDType, /*kOfValues=*/false>(parameters, warp - gpu::kWarpgroupWarps).run();
  }
}

template <std::size_t kIndex, DType kDType>
__global__ void __launch_bounds__(kThreads, 1) attention_backward(const __grid_constant__ Parameters parameters) {
  constexpr Tile kTile = kTiles[kIndex];
  const auto produce = [&](int warp) {
    if (warp == kQueryLoader) {
      load_queries<kTile>(parameters);
    } else if (warp == kKeyLoader) {
      load_keys<kTile>(parameters);
    } else if constexpr (!kTiles[kIndex].wide()) {
      write_pieces<kTile>(parameters, warp - kFirstWriter);
    }
  };
  run_roles([&] { set_up<kTile>(parameters); }, produce, [&](int warp) { consume<kTile, kDType>(parameters, warp); });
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
