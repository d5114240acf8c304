// Copies operands that a back end's tiled kernel cannot read into aligned, k-major scratch.
#pragma once

#include "ops/matmul/problem.h"

namespace ridgeline::ops::matmul {

// Zero if both operands can be read where they are.
std::int64_t repacked_bytes(const Problem& problem, Backend backend);

// Queues the copies, if any, and returns the problem with them in place of the originals.
Problem repack_operands(const Problem& problem, Backend backend, void* scratch, const Context& context);

}  // namespace ridgeline::ops::matmul
