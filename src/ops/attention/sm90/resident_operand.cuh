// The 64 rows that a consumer warpgroup keeps for a whole work tile, and multiplies with each step's rows along the
// dim.
#pragma once

#include "kernel/arch/sm80/shared_access.cuh"
#include "ops/attention/sm90/pipelines.cuh"

namespace ridgeline::ops::attention::sm90 {

// A wgmma of 64 columns reads both operands for as long as it multiplies, and leaves TMA no time at shared memory. So
// the first kHeldBoxes boxes of the rows are held in registers.
template <PipelineLayout kPipeline, DType kDType, int kHeldBoxes = 0>
class ResidentOperand {
 public:
  static constexpr bool kAllHeld = kHeldBoxes == kPipeline.boxes;

  // `use` counts the pipeline's earlier stages. The warp's 16 rows start at `line`.
  __device__ __forceinline__ void load(unsigned use, int line) {
    const auto lane = static_cast<unsigned>(gpu::lane_index());
    const std::uint32_t first = gpu::shared_address(Own::box(Own::slot_of(use))) + ((line + (lane % 16)) * kLineBytes) +
                                (16 * ((lane / 16) ^ (lane % kSwizzledLines)));
#pragma unroll
    for (int i = 0; i < 4 * kHeldBoxes; ++i)
      gpu::load_four_matrices(held_[i / 4].words[i % 4], (first ^ (32 * (i % 4))) + (i / 4 * kPipeline.box_bytes()));
  }

  // Queues and commits product = rows * step's rows'. The warpgroup's rows start at `line`.
  template <class Step, int kWidth>
  __device__ __forceinline__ void multiply(gpu::Accumulator<kWidth>& product, unsigned use, int line,
                                           unsigned step) const {
#pragma unroll
    for (int box = 0; box < kPipeline.boxes; ++box) {
      if (box < kHeldBoxes) {
        gpu::multiply_from_registers<Format>(product, held_[box], Step::descriptor(Step::slot_of(step), box), box > 0);
      } else {
        product.template multiply_async<Format, Format>(Own::descriptor(Own::slot_of(use), box, line),
                                                        Step::descriptor(Step::slot_of(step), box), box > 0);
      }
    }
    gpu::wgmma_commit();
  }

 private:
  using Own = Stages<kPipeline>;
  using Format = gpu::OperandFormat<kDType, gpu::Major::k, 64, kPipeline.line_bytes>;
  static_assert(kHeldBoxes == 0 || kPipeline.line_bytes == kLineBytes);

  gpu::RegisterOperand<kDType, kLineBytes / size_of(kDType)> held_[kHeldBoxes > 0 ? kHeldBoxes : 1];
};

}  // namespace ridgeline::ops::attention::sm90
