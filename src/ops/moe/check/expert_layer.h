#pragma once

#include <optional>
#include <span>
#include <vector>

#include "harness/workloads/guarded_tensor.h"
#include "ops/moe/check/spec.h"

namespace ridgeline::workloads {

// One of the two products of every expert: seeded weights with their scales and bias. Rows are numbered through all the
// experts.
class ExpertLayer {
 public:
  enum class Which : std::uint8_t { first, second };

  // Allocates nothing yet.
  ExpertLayer(const ExpertsSpec& spec, Which which);

  // Fills the tensors, and packs them if they are MXFP4.
  void allocate(Device device);

  ExpertWeights weights() const;
  std::optional<TensorView> bias() const { return view_if_present(bias_ ? &*bias_ : nullptr); }
  std::optional<TensorView> scale() const { return view_if_present(scale_ ? &*scale_ : nullptr); }

  // These read the host's copies, and threads may share them. The weights come out scaled.
  void read_row(std::int64_t row, std::span<double> values) const;
  double bias_of(std::int64_t row) const;

  std::int64_t rows_per_expert() const { return shape_[1]; }
  // As a checkpoint holds them.
  double bytes_per_expert() const;
  std::vector<GuardedTensor*> tensors();

 private:
  void make_room_for_outliers();
  void fill_mxfp4(double deviation, std::uint64_t seed);
  void read_mxfp4(std::int64_t row, std::span<double> values) const;

  ExpertsSpec spec_;
  Which which_;
  Dims shape_;
  GuardedTensor values_;  // or MXFP4's blocks
  std::optional<GuardedTensor> block_scales_;
  std::optional<GuardedTensor> storage_;
  std::optional<PackedExperts> packed_;
  std::optional<GuardedTensor> scale_;
  std::optional<GuardedTensor> bias_;
};

}  // namespace ridgeline::workloads
