// A warpgroup of the backward kernel that owns 64 keys, and keeps their dk and dv in registers.
#pragma once

#include "ops/attention/sm90/backward/key_rows.cuh"
#include "ops/attention/sm90/resident_operand.cuh"

namespace ridgeline::ops::attention::sm90::backward {

// Where a consumer hands pieces of dq to its writer warp.
template <Tile kTile>
struct PiecePipeline {
  static __device__ __forceinline__ gpu::SlotBarriers* barriers(int consumer) {
    return barriers_of(kFirstDq + consumer);
  }
  static __device__ __forceinline__ std::byte* piece(int consumer) {
    return Stages<kTile.pipeline(kFirstDq)>::box(consumer);
  }
};

// Only dq needs the other warpgroup's keys, through shared memory. It is multiplied a step late, so that the two need
// not keep in step, and each uses the tensor cores during the other's arithmetic.
template <Tile kTile, DType kDType, class Base = KeyRows<kTile, kDType>>
class Consumer : Base {
 public:
  using Accumulators = gpu::Accumulator<kTile.dim>;

  // The accumulators are the caller's, since the compiler leaves in local memory an object that is used as often as
  // this.
  __device__ __forceinline__ Consumer(const Parameters& parameters, int warp, Accumulators& dk, Accumulators& dv)
      : Base(parameters, warp), index_(warp / gpu::kWarpgroupWarps), dk_(dk), dv_(dv) {}

  __device__ __forceinline__ void run() {
    WorkTiles::for_each([&](const WorkTile& work_tile, int steps) {
      clear(dk_);
      clear(dv_);
      Base::start(work_tile);
      if (steps > 0) run_steps(work_tile, steps);
      Base::write_dv(work_tile, dv_);
      if (steps > 0) {
        finish_dq();
        K::release(work_tiles_++);
      }
      Base::write_dk(work_tile, dk_);
    });
  }

 private:
  using Base::steps_, Base::work_tiles_;
  using typename Base::AcrossLines, typename Base::Operand, typename Base::Scores;
  using typename Base::Dout, typename Base::K, typename Base::Q, typename Base::V;
  using Dscores = Stages<kTile.pipeline(kShared)>;
  using Keys = ResidentOperand<kTile.pipeline(kK), kDType>;
  using Values = ResidentOperand<kTile.pipeline(kV), kDType, kTile.held_boxes>;
  using Piece = gpu::Accumulator<kPieceSide>;

  // Where the modifiers need the gradients' registers, that GEMM follows them.
  static constexpr bool kGradientsLast = kTile.general() || (kTile.scoring == Scoring::capped && kTile.dim == 64);

  __device__ __forceinline__ void run_steps(const WorkTile& work_tile, int steps) {
    K::wait_full(work_tiles_);
    if constexpr (!kGradientsLast) V::wait_full(work_tiles_);
    Values values;
    values.load(work_tiles_, Base::warp_row_);
    step</*kWithDq=*/false>(values, work_tile, --steps);
#pragma unroll 1
    for (int index = steps - 1; index >= 0; --index) step</*kWithDq=*/true>(values, work_tile, index);
  }

  // The dq is the previous step's.
  template <bool kWithDq>
  __device__ __forceinline__ void step(const Values& values, const WorkTile& work_tile, int index) {
    Scores scores;
    Scores gradients;  // of the weights, and then of the scores
    // Anew in each step, or ptxas would keep every descriptor that follows from it in a register.
    const int first_key = gpu::uniform(index_ * kGroupRows);
    Q::wait_full(steps_);
    multiply_along_dim<Q>(scores, Keys{}, first_key);
    Dout::wait_full(steps_);
    if constexpr (!kGradientsLast) multiply_along_dim<Dout>(gradients, values, first_key);

    gpu::wgmma_wait<kGradientsLast ? 0 : 1>();
    scores.pin();
    Operand weights;
    Base::to_factors(scores, weights, work_tile, index);
    // Waiting this early stops ptxas from putting the exponentials after the wait for the gradients.
    if constexpr (kWithDq) Dscores::wait_full(steps_ - 1);

    if constexpr (kGradientsLast) {
      V::wait_full(work_tiles_);  // here, it keeps ptxas from starting the GEMM among the modifiers
      multiply_along_dim<Dout>(gradients, values, gpu::uniform(index_ * kGroupRows));
    }
    if constexpr (kTile.scoring == Scoring::plain) weights.pack(scores);
    gpu::wgmma_begin();
    Base::template multiply_along_queries<Dout>(dv_, weights);
    gpu::wgmma_wait<1>();

    gradients.pin();
    if (index == 0) V::release(work_tiles_);
    Base::to_gradients(gradients, scores);
    Operand dscores;
    dscores.pack(gradients);

    Piece dq;
    gpu::wgmma_begin();
    if constexpr (kWithDq) multiply_dq(dq);
    gpu::wgmma_commit();
    Base::template multiply_along_queries<Q>(dk_, dscores);
    store(dscores);

    // This also tells the other warps that the slot they fill next has been read.
    gpu::wgmma_wait<1>();
    dv_.pin();
    Dscores::fill(steps_);
    Dout::release(steps_);
    if constexpr (kWithDq) hand_over(dq);

    gpu::wgmma_wait<0>();
    dk_.pin();
    Q::release(steps_++);
  }

  template <class Queries, class Own>
  __device__ __forceinline__ void multiply_along_dim(Scores& product, const Own& own, int first_key) const {
    gpu::wgmma_begin();
    own.template multiply<Queries>(product, work_tiles_, first_key, steps_);
  }

  // From the scores' gradients of the last finished step.
  __device__ __forceinline__ void multiply_dq(Piece& dq) const {
    const int slot = Dscores::slot_of(steps_ - 1);
#pragma unroll
    for (int key = 0; key < kTile.keys(); key += kGroupRows) {
      dq.multiply_async<AcrossLines, AcrossLines>(
          Dscores::descriptor(slot, kTile.piece_row(index_), key),
          K::descriptor(K::slot_of(work_tiles_), kTile.piece_column(index_), key),
          /*accumulate=*/key > 0);
    }
  }

  __device__ __forceinline__ void finish_dq() {
    Dscores::wait_full(steps_ - 1);
    Piece dq;
    gpu::wgmma_begin();
    multiply_dq(dq);
    gpu::wgmma_commit();
    gpu::wgmma_wait<0>();
    hand_over(dq);
  }

  // A line for each key, swizzled as TMA would.
  __device__ __forceinline__ void store(const Operand& dscores) const {
    const auto lane = static_cast<unsigned>(gpu::lane_index());
    const std::uint32_t line =
        gpu::shared_address(Dscores::box(Dscores::slot_of(steps_))) + ((Base::warp_row_ + (lane % 16)) * kLineBytes);
    const std::uint32_t first = line + (16 * ((lane / 16) ^ (lane % 8)));
#pragma unroll
    for (unsigned i = 0; i < Operand::kSteps; ++i)
      gpu::store_patch((first ^ (32 * (i % 4))) + (i / 4 * kTile.pipeline(kShared).box_bytes()), dscores.words[i]);
    gpu::publish_shared_writes();
  }

  __device__ __forceinline__ void hand_over(Piece& dq) const {
    dq.pin();
    auto& [full, empty] = *PiecePipeline<kTile>::barriers(index_);
    empty.wait_unbounded(steps_ % 2);
    store_as_held(dq, PiecePipeline<kTile>::piece(index_));
    gpu::publish_shared_writes();
    __syncwarp();
    if (gpu::lane_index() == 0) full.arrive();
  }

  int index_;
  Accumulators& dk_;
  Accumulators& dv_;
};

}  // namespace ridgeline::ops::attention::sm90::backward
