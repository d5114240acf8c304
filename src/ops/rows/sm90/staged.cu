// The norms' backward passes on many aligned 16-bit rows. A block's teams take its rows in turn from a pipeline of bulk
// copies, which leaves their registers to the sums over the rows, and their instructions to the maths.
#include "ops/rows/sm90/staged.h"

#include "kernel/arch/sm90/tma.cuh"
#include "kernel/shared_memory.cuh"
#include "ops/rows/add_groups.h"
#include "ops/rows/dispatch.cuh"
#include "runtime/cuda/launch.h"
#include "runtime/cuda/scratch.h"
#include "runtime/elements.h"

namespace ridgeline::ops::rows {
namespace {

constexpr int kSlots = 2;
constexpr int kWidth = 8;
constexpr int kMostTeams = 8;
constexpr int kMostStages = 16;
// An SM keeps its share of this much of memory's time in flight. With more, the SMs nearest to memory take all of its
// rate, and finish early.
constexpr double kSecondsInFlight = 2e-6;

struct StagedParameters : Parameters {
  int stages;
  int early;  // rows that it asks L2 for before the previous kernel has ended
  int stage_bytes;
  ByRole<int> offsets;  // in a stage, or -1
};

template <Op kOp, class T>
struct StagedTraits : FormulaTraits<kOp, T, T, Layout::aligned, kSlots> {
  static constexpr bool kSumsInRegisters = true;
};

// A row has a barrier for each pair of its stage and its team, so that one team sees all of that barrier's phases.
class RowPipeline {
 public:
  __device__ __forceinline__ RowPipeline(const StagedParameters& parameters, gpu::Barrier* barriers)
      : parameters_(parameters), barriers_(barriers), count_(parameters.stages * parameters.tiling.teams) {
    const int thread = static_cast<int>(threadIdx.x + (threadIdx.y * blockDim.x));
    if (thread < count_) {
      barriers[thread].init(1);
      gpu::publish_barriers();
    }
    __syncthreads();
    if (thread < parameters.early) {  // memory idles while the previous kernel ends
      for_each_tensor(row_of(thread),
                      [](int /*offset*/, const void* row, int bytes) { gpu::prefetch_bytes(row, bytes); });
    }
    wait_for_inputs(parameters);
    if (thread < parameters.stages) load(row_of(thread), thread, thread);
  }

  __device__ __forceinline__ int row() const { return row_; }

  __device__ __forceinline__ const std::byte* wait() const {
    barriers_[barrier_].wait(phase_);
    return stage(stage_);
  }

  // Once the whole team has read the stage.
  __device__ __forceinline__ void refill() const {
    if (threadIdx.x != 0) return;
    const int barrier = barrier_ + parameters_.stages;
    load(row_ + (parameters_.stages * parameters_.tiling.groups), stage_,
         barrier < count_ ? barrier : barrier - count_);
  }

  __device__ __forceinline__ void advance() {
    const int teams = parameters_.tiling.teams;
    row_ += teams * parameters_.tiling.groups;
    stage_ += teams;
    if (stage_ >= parameters_.stages) stage_ -= parameters_.stages;
    barrier_ += teams;
    if (barrier_ < count_) return;
    barrier_ -= count_;
    phase_ ^= 1U;
  }

 private:
  static __device__ __forceinline__ int row_of(unsigned turn) {
    return static_cast<int>(blockIdx.x + (turn * gridDim.x));
  }

  __device__ __forceinline__ std::byte* stage(int index) const {
    return gpu::dynamic_shared_memory() + (index * parameters_.stage_bytes);
  }

  template <class Visit>
  __device__ __forceinline__ void for_each_tensor(int row, Visit visit) const {
    const Problem& problem = parameters_.problem;
#pragma unroll
    for (const Role role : {kX, kDy, kAddend, kSum}) {
      if (row >= problem.rows || parameters_.offsets[role] < 0) continue;
      visit(parameters_.offsets[role],
            static_cast<const std::uint16_t*>(problem.data[role]) + (row * problem.row_stride[role]),
            2 * static_cast<int>(problem.columns));
    }
  }

  __device__ __forceinline__ void load(int row, int index, int barrier) const {
    if (row >= parameters_.problem.rows) return;
    barriers_[barrier].arrive_expecting(parameters_.stage_bytes);
    for_each_tensor(row, [&](int offset, const void* source, int bytes) {
      gpu::load_bytes(stage(index) + offset, source, bytes, barriers_[barrier]);
    });
  }

  const StagedParameters& parameters_;
  gpu::Barrier* barriers_;
  int count_;
  int stage_ = static_cast<int>(threadIdx.y);
  int barrier_ = stage_;
  std::uint32_t phase_ = 0;
  int row_ = row_of(threadIdx.y);
};

template <class T>
class StagedRow {
 public:
  using Values = typename Share<T, Layout::aligned, kSlots>::template Packed<T>;

  __device__ __forceinline__ StagedRow(const StagedParameters& parameters, const Span& span, const std::byte* stage)
      : parameters_(parameters), span_(span), stage_(stage) {}

  __device__ __forceinline__ bool has(Role role) const { return parameters_.offsets[role] >= 0; }

  // Columns that the row lacks are zero.
  __device__ __forceinline__ Values operator[](Role role) const {
    Values values{};
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      if (span_.has(slot)) values.slots[slot][0] = vector(role, static_cast<int>(span_.first) + (slot * span_.step));
    }
    return values;
  }

  // The mean of the first vector. No outlier can take it so far from the row's that sums about it lose what 16-bit
  // results need.
  __device__ __forceinline__ float near_mean() const {
    const auto sum_of = [&](Role role) {
      const gpu::Vector words = vector(role, 0);
      const auto pair = [&](int i) { return gpu::unpack<T>(words[i], 0) + gpu::unpack<T>(words[i], 1); };
      return (pair(0) + pair(1)) + (pair(2) + pair(3));
    };
    return (sum_of(kX) + (has(kAddend) ? sum_of(kAddend) : 0)) / kWidth;
  }

 private:
  __device__ __forceinline__ gpu::Vector vector(Role role, int column) const {
    return __builtin_bit_cast(gpu::Vector,
                              *reinterpret_cast<const uint4*>(stage_ + parameters_.offsets[role] + (2 * column)));
  }

  const StagedParameters& parameters_;
  const Span& span_;
  const std::byte* stage_;
};

// With n = (z - mean) * scale, dx is dy * weight * scale - n * slope - level.
struct RowTerms {
  float mean;
  float scale;
  float slope;
  float level;

  // From the sums of z * z, z * dy * weight, z and dy * weight.
  template <bool kCenters>
  static __device__ __forceinline__ RowTerms of(const std::array<float, 4>& total, const Problem& problem) {
    const float mean = kCenters ? total[2] * problem.inverse_columns : 0;
    const float scale = inverse_rms(kCenters ? total[0] - (total[2] * mean) : total[0], problem);
    const float slope = (kCenters ? total[1] - (total[3] * mean) : total[1]) * problem.inverse_columns * scale * scale;
    return {mean, scale, slope, total[3] * problem.inverse_columns * scale};
  }
};

template <Op kOp, class T>
__global__ void __launch_bounds__(kMaxThreads, 1) rows_staged(const __grid_constant__ StagedParameters parameters) {
  using Traits = StagedTraits<kOp, T>;
  using Share = typename Traits::Share;
  constexpr bool kCenters = kOp == Op::layer_norm_backward;
  __shared__ gpu::Barrier barriers[kMostStages * kMostTeams];
  __shared__ gpu::Sums<4> of_warps[2][kMaxWarps];  // a warp can be one row ahead of another
  const Problem& problem = parameters.problem;
  const int team = parameters.tiling.team;
  const Span span = span_of(problem, parameters.tiling, {0, problem.columns}, kWidth, 0, static_cast<int>(threadIdx.x));
  std::array gradients{ColumnSums<Traits>(parameters, 0), ColumnSums<Traits>(parameters, 1)};
  RowPipeline pipeline(parameters, barriers);

  typename Share::Floats weight;
  const auto load_weight = [&]<class Weight>(typename Share::template Packed<Weight> loaded, Weight /*type*/) {
    Share(parameters, 0, 0).load_weight(loaded);
    Share::for_each([&](int i) { weight[i] = loaded[i] + problem.weight_offset; });
  };
  problem.weight_dtype == DType::fp32 ? load_weight({}, float{}) : load_weight({}, T{});

  for (unsigned turn = 0; pipeline.row() < problem.rows; turn ^= 1U, pipeline.advance()) {
    const StagedRow<T> row(parameters, span, pipeline.wait());
    const auto x = row[kX];
    auto dy = row[kDy];
    typename StagedRow<T>::Values dsum{};
    if (row.has(kSum)) dsum = row[kSum];
    typename Share::Floats z;
    Share::for_each([&](int i) { z[i] = x[i]; });
    if (row.has(kAddend)) {
      const auto residual = row[kAddend];
      Share::for_each([&](int i) { z[i] += residual[i]; });
    }
    const float origin = kCenters ? row.near_mean() : 0;
    float squares = 0, products = 0, distances = 0, partners = 0;
    Share::for_each([&](int i) {
      const float partner = dy[i] * weight[i];
      if constexpr (kCenters) {
        z[i] -= span.has(i / kWidth) ? origin : 0;
        distances += z[i];
        partners += partner;
      }
      squares += z[i] * z[i];
      products += partner * z[i];
    });
    dy.template forget_floats<kCenters && std::is_same_v<T, __half>>();
    const int warps = team / gpu::kWarpThreads;
    const auto total =
        gpu::sum_over_warps({squares, products, distances, partners}, of_warps[turn] + (threadIdx.y * warps), warps,
                            [&] {
                              gpu::sync_threads(static_cast<int>(threadIdx.y) + 1, team);
                              pipeline.refill();
                            })
            .values;

    const RowTerms terms = RowTerms::of<kCenters>(total, problem);
    Share::for_each(
        [&](int i) { z[i] = kCenters ? fmaf(z[i], terms.scale, -terms.mean * terms.scale) : z[i] * terms.scale; });
    gradients[0].add([&](int i) { return dy[i] * z[i]; });
    if constexpr (kCenters) gradients[1].add([&](int i) { return dy[i]; });
    Share::for_each([&](int i) {
      z[i] = fmaf(dy[i] * weight[i], terms.scale, fmaf(z[i], -terms.slope, kCenters ? -terms.level : -0.0F));
    });
    if (row.has(kSum)) Share::for_each([&](int i) { z[i] += dsum[i]; });
    T* const dx = static_cast<T*>(problem.data[kOut]) + (pipeline.row() * problem.row_stride[kOut]) + span.first;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot)
      gpu::store_vector_if(span.has(slot), dx + (slot * span.step),
                           gpu::pack_vector<T>([&](int i) { return z[(slot * kWidth) + i]; }));
  }
  __syncthreads();  // the sums take the pipeline's memory
  gradients[0].write(span, static_cast<int>(blockIdx.x));
  if constexpr (kCenters) gradients[1].write(span, static_cast<int>(blockIdx.x));
}

template <class T>
auto instance(Op op) {
  return op == Op::layer_norm_backward ? rows_staged<Op::layer_norm_backward, T>
                                       : rows_staged<Op::rms_norm_backward, T>;
}

}  // namespace

Objection why_not_staged(const Problem& problem, const DeviceFacts& /*device*/) {
  if (!is_half(problem.dtype) || problem.layout != Layout::aligned || problem.inner_rank > 0)
    return cannot("it takes evenly spaced rows of whole 16-bit vectors");
  if (problem.rows < 2 || problem.rows > 1 << 30 || problem.columns < kWidth ||
      problem.columns > kMaxThreads * kSlots * kWidth)
    return cannot("it takes 2 to 2^30 rows, of up to 8192 columns");
  if (problem.columns < 768) return slower("its teams are wider than a row");
  return problem.rows * problem.columns < 1 << 22 ? slower("its pipeline would hardly fill") : Objection{};
}

void run_staged(const Problem& problem, const Call& call) {
  const int team = round_up(static_cast<int>(ceil_div(problem.columns, kSlots * kWidth)), gpu::kWarpThreads);
  const int groups = static_cast<int>(std::min<std::int64_t>(problem.rows, call.device.sm_count));
  StagedParameters parameters{};
  parameters.problem = problem;
  parameters.tiling = {
      .team = team, .teams = std::min(kMaxThreads / team, kMostTeams), .slots = kSlots, .groups = groups};
  for (const Role role : {kX, kDy, kAddend, kSum}) {
    parameters.offsets[role] = problem.data[role] == nullptr ? -1 : parameters.stage_bytes;
    if (problem.data[role] != nullptr) parameters.stage_bytes += 2 * static_cast<int>(problem.columns);
  }
  const Tiling& tiling = parameters.tiling;
  const double in_flight = std::min(kSecondsInFlight * call.device.memory_rate / groups, 128.0 * 1024);
  parameters.stages = std::clamp(static_cast<int>(in_flight) / parameters.stage_bytes, tiling.teams + 1, kMostStages);
  parameters.early = parameters.stages / 2;
  call.note(team, 'x', kSlots, ", ", parameters.stages, " stages");

  const int gradients = facts_of(problem.op).gradients;
  const int sum_bytes = 4 * tiling.threads() * gradients * column_sums_per_thread(Layout::aligned, kWidth, kSlots);
  const GroupSumLayout sums(problem);
  const gpu::Scratch scratch(call.context, {{parameters.group_sums.data, sums.bytes(groups * gradients) / 4}});
  parameters.group_sums.pitch = sums.pitch;
  // Over half of an SM's memory, or blocks that start early would crowd onto some SMs.
  const int shared_bytes =
      std::max({parameters.stages * parameters.stage_bytes, sum_bytes, call.device.shared_bytes_per_sm / 2});
  gpu::launch(problem.dtype == DType::fp16 ? instance<__half>(problem.op) : instance<__nv_bfloat16>(problem.op),
              {static_cast<unsigned>(groups), dim3(team, tiling.teams), shared_bytes}, call.context, parameters);
  if (problem.dweight.data != nullptr || problem.dbias.data != nullptr) add_groups(parameters, call.context);
}

}  // namespace ridgeline::ops::rows
