// Every op's kernel table, without its problem type: what `info`, `verify` and `bench` walk.
// Run one row by setting Context::kernel to its name; it throws Unsupported for a problem that it cannot take.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "runtime/kernel_table.h"

namespace ridgeline::ops {

struct OpInfo {
  std::string_view name;
  std::string_view dtypes;  // for people
  std::vector<KernelId> kernels;
};

std::span<const OpInfo> all_ops();

}  // namespace ridgeline::ops
