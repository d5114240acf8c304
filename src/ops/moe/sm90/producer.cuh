// The warps that feed a block's consumers: one draws the cluster's jobs, one loads each task's steps into the pipeline,
// and two fetch the terms of its epilogue.
//
// Jobs are drawn only just before they are needed. Those that share weights then run at the same time, so all but one
// find them in L2.
#pragma once

#include "ops/moe/sm90/epilogue.cuh"

namespace ridgeline::ops::moe::sm90 {

// Each block has one, which the cluster's first fills. Only that block's `empty` is used.
struct Mailbox {
  gpu::SlotBarriers barriers;
  Task task;
};

constexpr int kTermWarps = kTilePairs / gpu::kWarpThreads;
constexpr int kMailboxReaders = 1 + kTermWarps;

struct TermPipeline {
  static constexpr int kSlots = 2;
  gpu::SlotBarriers barriers[kSlots];
  Terms terms[kSlots];
};

// A thread for each block of the cluster calls this, in the first block.
__device__ __forceinline__ void draw_jobs(const Product& product, Mailbox& mailbox, int block) {
  Totals& totals = *product.sorting.totals;
  const int weight_tiles = product.weights.tiles();
  const int jobs = totals.tiles * jobs_of_a_tile(weight_tiles);
  const auto clusters = static_cast<int>(gridDim.x / kClusterBlocks);
  int job = gpu::cluster_index();
  for (std::uint32_t phase = 0; job < jobs; phase ^= 1U) {
    const Band band = product.sorting.bands[job / jobs_of_a_tile(weight_tiles)];
    mailbox.barriers.full.send_to_block(block, &mailbox.task, task_of_block(band, job, block, weight_tiles));
    mailbox.barriers.empty.wait(phase);
    if (block == 0) job = clusters + atomicAdd(&totals.drawn_jobs[product.is_second() ? 1 : 0], 1);
    job = __shfl_sync(kBothBlocks, job, 0);
  }
  mailbox.barriers.full.send_to_block(block, &mailbox.task, Task::none());
}

// A thread for each pair of rows of weights calls this.
template <int kMostRows>
__device__ __forceinline__ void fetch_terms(const Product& product, Mailbox& mailbox, TermPipeline& slots, int thread) {
  gpu::PipelineWriter pipeline(slots.barriers, TermPipeline::kSlots);
  for (std::uint32_t phase = 0;; phase ^= 1U, pipeline.advance()) {
    mailbox.barriers.full.wait(phase);
    const Task task = mailbox.task;
    if (task.expert < 0) return;
    __syncwarp();
    if (gpu::elect_one()) mailbox.barriers.empty.arrive_in_block(0);

    float row_scales[ceil_div(kMostRows, kTilePairs)];
#pragma unroll
    for (int row = 0; row < kMostRows; row += kTilePairs)
      row_scales[row / kTilePairs] = row_scale(product.in, task, row + thread);
    const PairTerms of_pair = PairTerms::of(product.weights, task, thread);

    gpu::Barrier& full = pipeline.wait_empty();
    Terms& terms = slots.terms[pipeline.slot()];
    terms.pairs[thread] = of_pair;
#pragma unroll
    for (int row = 0; row < kMostRows; row += kTilePairs)
      terms.row_scales[row + Terms::place_of(thread)] = row_scales[row / kTilePairs];
    full.arrive();
  }
}

template <Encoding kEncoding>
class Loader {
 public:
  __device__ __forceinline__ Loader(const Parameters& parameters, Stages& stages, const Pipeline& pipeline,
                                    Mailbox& mailbox)
      : product_(parameters.product),
        map_(parameters.map),
        tasks_(stages.tasks),
        pipeline_(stages.barriers, pipeline.stages),
        stage_bytes_(pipeline.stage_bytes),
        mailbox_(mailbox) {}

  __device__ __forceinline__ void run() {
    for (Task task = pass_on_task(); task.expert >= 0; task = pass_on_task()) load(task);
    pipeline_.advance();
    pipeline_.wait_until_drained();
  }

 private:
  // A draw takes about as long as this many of the shortest steps.
  static constexpr int kLeadSteps = 8;

  // The consumers find it with its first stage.
  __device__ __forceinline__ Task pass_on_task() {
    if (gpu::elect_one()) mailbox_.barriers.full.arrive_expecting(sizeof(Task));
    mailbox_.barriers.full.wait(mailbox_phase_);
    mailbox_phase_ ^= 1U;
    const Task task = mailbox_.task;
    gpu::Barrier& full = pipeline_.wait_empty();
    if (gpu::elect_one()) {
      tasks_[pipeline_.slot()] = task;
      if (task.expert < 0) full.arrive();
    }
    __syncwarp();
    return task;
  }

  __device__ __forceinline__ void load(const Task& task) {
    const Lines& lines = product_.in.lines;
    const int row_bytes = round_up<int>(task.rows, kSwizzleRows) * kLineBytes;
    const int own_bytes = task.shares_rows ? row_bytes / kClusterBlocks : row_bytes;
    const int skipped = task.shares_rows ? gpu::rank_in_cluster() * own_bytes : 0;
    const int drawing_step = max(lines.steps - kLeadSteps, 0);
#pragma unroll 1
    for (int step = 0; step < lines.steps; ++step, pipeline_.advance()) {
      gpu::Barrier& full = pipeline_.wait_empty();
      if (gpu::elect_one()) {
        std::byte* stage = gpu::dynamic_shared_memory() + (pipeline_.slot() * stage_bytes_);
        full.arrive_expecting(row_bytes + weight_bytes_of_a_step(kEncoding));
        load_weights(task, step, stage, full);
        std::byte* target = stage + Pipeline::rows_at(kEncoding) + skipped;
        const std::byte* source = lines.line(step, task.first_row) + skipped;
        if (task.shares_rows) {
          gpu::multicast_bytes(target, source, own_bytes, full, kBothBlocks);
        } else if (own_bytes > 0) {
          gpu::load_bytes(target, source, own_bytes, full);
        }
        if (step == drawing_step) mailbox_.barriers.empty.arrive_in_block(0);
      }
      __syncwarp();
    }
  }

  __device__ __forceinline__ void load_weights(const Task& task, int step, std::byte* target,
                                               gpu::Barrier& full) const {
    const Matrices& weights = product_.weights;
    if constexpr (is_packed(kEncoding)) {
      using Format = FormatOf<kEncoding>;
      gpu::load_bytes(target, weights.packed_step<Format>(task.expert, task.weight_tile, step),
                      StepLayout<Format>::kBytes, full);
    } else {
      constexpr int kColumns = multiplies_fp8(kEncoding) ? kLineBytes : kLineBytes / 2;
      const int first_warp =
          (task.expert * (weights.rows / (weights.stacked ? 8 : 16))) + (task.weight_tile * (kTilePairs / 8));
      gpu::load_box(target, map_, {step * kColumns, 0, 0, first_warp}, full);
    }
  }

  const Product& product_;
  const CUtensorMap& map_;
  Task* tasks_;
  gpu::PipelineWriter pipeline_;
  int stage_bytes_;
  Mailbox& mailbox_;
  std::uint32_t mailbox_phase_ = 0;
};

}  // namespace ridgeline::ops::moe::sm90
