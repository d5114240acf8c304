// A matmul for each group of consecutive rows, whose sizes only the device need know.
//
// offsets is int32 [groups], and holds the end of each group's rows. Groups may be empty, and rows past the last belong
// to none. Offsets that decrease or pass the rows throw InvalidArgument on the CPU, and fill the output with NaN on a
// card. The other tensors share one dtype: fp16, bf16 or fp32. Extents are up to 2^30, and any strides will do.
#pragma once

#include <cstdint>
#include <optional>

#include "ridgeline/context.h"
#include "ridgeline/tensor.h"

namespace ridgeline {

struct GroupedMatmulOptions {
  std::optional<TensorView> bias = {};  // [groups, N], in fp16, bf16 or fp32
  // For a b, and a bias, that hold only some of the offsets' groups: the first of those. Other groups' rows are left as
  // they are, and so are the rows of no group unless b holds the last.
  std::optional<std::int64_t> first_group = {};
};

// out[rows of g] = a[rows of g] @ b[g] + bias[g], for a [rows, K] and b [groups, K, N]. Rows of no group are zeros.
// The gradient of a is this op too, with b transposed.
void grouped_matmul(const Context& context, const TensorView& out, const TensorView& a, const TensorView& b,
                    const TensorView& offsets, const GroupedMatmulOptions& options = {});

// The gradient of b: db[g] = transpose(a[rows of g]) @ dy[rows of g].
void grouped_matmul_backward(const Context& context, const TensorView& db, const TensorView& dy, const TensorView& a,
                             const TensorView& offsets);

}  // namespace ridgeline
