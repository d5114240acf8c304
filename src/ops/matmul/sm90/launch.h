#pragma once

#include "ops/matmul/problem.h"
#include "ops/matmul/sm90/parameters.h"
#include "ops/matmul/sm90/plan.h"
#include "runtime/cuda/launch.h"
#include "runtime/kernel_table.h"

namespace ridgeline::ops::matmul::sm90 {

constexpr std::int64_t kMaxExtent = std::int64_t{1} << 30;

// Whether the call allows, and the sizes and the output fit, a 16-bit GEMM that has more fused into it than matmul's.
bool may_fuse(const Problem& problem, const Call& call);

// The shape that the wgmma kernel will see, once operands that need it are repacked.
Shape shape_of(const Problem& problem);

// For operands that need no repacking. The schedule covers `shape`.
Parameters parameters_for(const Problem& problem, const Shape& shape, const Plan& plan);
gpu::LaunchShape launch_shape_of(const Plan& plan);

// Queues the wgmma kernel with a plan for shape_of(problem), after any repacking and before any adding of splits.
void run_plan(const Problem& problem, const Plan& plan, const Context& context);

}  // namespace ridgeline::ops::matmul::sm90
