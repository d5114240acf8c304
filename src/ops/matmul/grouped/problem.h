// A grouped matmul as its kernels see it: a batch of products that divide one of their extents among them.
#pragma once

#include "ops/matmul/problem.h"

namespace ridgeline::ops::matmul::grouped {

// Some of a group's rows.
struct Span {
  int group;
  int begin;
  int end;
};

struct Problem {
  matmul::Problem whole;  // its outer batch is the group
  bool along_k;           // the groups divide k, as in the gradient of b, and otherwise m
  const int* offsets;     // from its first group's
  std::int64_t offset_stride;
  bool has_first = true;  // of all the offsets' groups
  bool has_last = true;

  RIDGELINE_HOST_DEVICE int groups() const { return static_cast<int>(whole.batch.outer); }
  RIDGELINE_HOST_DEVICE int rows() const { return static_cast<int>(along_k ? whole.k : whole.m); }
  RIDGELINE_HOST_DEVICE int end_of(int group) const {
    return group < 0 && has_first ? 0 : offsets[group * offset_stride];
  }
  RIDGELINE_HOST_DEVICE bool is_valid(int group) const {
    return end_of(group - 1) >= 0 && end_of(group) >= end_of(group - 1) && end_of(group) <= rows();
  }

  RIDGELINE_HOST_DEVICE bool clears_spare_rows() const { return has_last && !along_k; }

  // The product of just those rows.
  RIDGELINE_HOST_DEVICE matmul::Problem part(Span span) const {
    const auto move = [&](Matrix& matrix, std::int64_t row, std::int64_t column) {
      if (matrix.data == nullptr) return;
      const int bytes = matrix.dtype == DType::fp32 ? 4 : 2;
      matrix.data = static_cast<char*>(matrix.data) + (bytes * matrix.offset({span.group, 0}, row, column));
    };
    const int first_row = along_k ? 0 : span.begin;
    const int first_k = along_k ? span.begin : 0;
    matmul::Problem result = whole;
    result.batch = {1, 1};
    result.m = along_k ? whole.m : span.end - span.begin;
    result.k = along_k ? span.end - span.begin : whole.k;
    move(result.a, first_row, first_k);
    move(result.b, first_k, 0);
    move(result.out, first_row, 0);
    move(result.epilogue.bias, 0, 0);
    return result;
  }
};

// Whether tensor cores can take it as it lies. Any row may start a group, so those that are divided must be contiguous.
bool has_aligned_rows(const Problem& problem);
constexpr const char* kNeedsAlignedRows = "it takes fp16 and bf16 whose rows are contiguous and start on 16 bytes";

}  // namespace ridgeline::ops::matmul::grouped
