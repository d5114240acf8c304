// The two warpgroups of the backward kernel for wide heads, which share 64 keys. One works out the weights and dv. The
// other is handed the weights, and works out their gradients and dk. Each does its arithmetic during the other's GEMMs.
#pragma once

#include "ops/attention/sm90/backward/key_rows.cuh"
#include "ops/attention/sm90/resident_operand.cuh"

namespace ridgeline::ops::attention::sm90::backward {

template <Tile kTile, DType kDType, bool kOfValues, class Base = KeyRows<kTile, kDType>>
class WideConsumer : Base {
 public:
  __device__ __forceinline__ WideConsumer(const Parameters& parameters, int warp) : Base(parameters, warp) {}

  __device__ __forceinline__ void run() {
    WorkTiles::for_each([&](const WorkTile& work_tile, int steps) {
      Accumulators acc;
      clear(acc);
      if constexpr (kOfValues) Base::start(work_tile);
      if (steps > 0) run_steps(acc, work_tile, steps);
      if constexpr (kOfValues) {
        Base::write_dv(work_tile, acc);
      } else {
        Base::write_dk(work_tile, acc);
      }
    });
  }

 private:
  using Base::steps_, Base::work_tiles_;
  using typename Base::Dout, typename Base::Q;
  using typename Base::Operand, typename Base::Scores;
  using Factors = Stages<kTile.pipeline(kShared)>;
  using Accumulators = gpu::Accumulator<kOfValues ? kTile.v_dim : kTile.dim>;

  // The keys, or else the values.
  static constexpr PipelineLayout kOwn = kTile.pipeline(kOfValues ? kK : kV);
  using Own = ResidentOperand<kOwn, kDType, std::min(kTile.held_boxes, kOwn.boxes)>;

  __device__ __forceinline__ void run_steps(Accumulators& acc, const WorkTile& work_tile, int steps) {
    Stages<kOwn>::wait_full(work_tiles_);
    Own own;
    own.load(work_tiles_, Base::warp_row_);
#pragma unroll 1
    for (int index = steps - 1; index >= 0; --index, ++steps_) {
      const bool frees_own = index == (Own::kAllHeld ? steps - 1 : 0);
      if constexpr (kOfValues) {
        add_to_dv(acc, own, frees_own, work_tile, index);
      } else {
        add_to_dk(acc, own, frees_own);
      }
    }
    ++work_tiles_;
  }

  __device__ __forceinline__ void add_to_dv(Accumulators& dv, const Own& keys, bool frees_keys,
                                            const WorkTile& work_tile, int index) {
    Scores scores;
    Q::wait_full(steps_);
    Factors::wait_empty(steps_);
    gpu::wgmma_begin();
    keys.template multiply<Q>(scores, work_tiles_, gpu::uniform(0), steps_);
    Dout::wait_full(steps_);
    gpu::wgmma_wait<0>();
    scores.pin();
    Q::release(steps_);
    if (frees_keys) Stages<kOwn>::release(work_tiles_);

    Operand weights;
    Base::to_factors(scores, weights, work_tile, index);
    store_as_held(scores, Factors::box(Factors::slot_of(steps_)));
    if constexpr (kTile.scoring == Scoring::plain) weights.pack(scores);
    Factors::fill(steps_);
    accumulate<Dout>(dv, weights);
  }

  __device__ __forceinline__ void add_to_dk(Accumulators& dk, const Own& values, bool frees_values) {
    Scores gradients;
    Dout::wait_full(steps_);
    Factors::wait_full(steps_);  // before the GEMM, which would otherwise hold up that of the scores
    gpu::wgmma_begin();
    values.template multiply<Dout>(gradients, work_tiles_, gpu::uniform(0), steps_);
    Scores factors;
    load_as_held(factors, Factors::box(Factors::slot_of(steps_)));
    Q::wait_full(steps_);
    gpu::wgmma_wait<0>();
    gradients.pin();

    Base::to_gradients(gradients, factors);
    Operand dscores;
    dscores.pack(gradients);
    __syncwarp();
    Factors::release(steps_);
    Dout::release(steps_);
    if (frees_values) Stages<kOwn>::release(work_tiles_);
    accumulate<Q>(dk, dscores);
  }

  template <class Queries>
  __device__ __forceinline__ void accumulate(Accumulators& acc, const Operand& operand) {
    gpu::wgmma_begin();
    Base::template multiply_along_queries<Queries>(acc, operand);
    gpu::wgmma_wait<0>();
    acc.pin();
    Queries::release(steps_);
  }
};

}  // namespace ridgeline::ops::attention::sm90::backward
