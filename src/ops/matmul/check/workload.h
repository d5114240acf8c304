#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/workloads/workload.h"
#include "ridgeline/matmul.h"

namespace ridgeline::workloads {

// A line is a row of a, or a column of b.
enum class Scaling : std::uint8_t { none, per_tensor, per_line };

struct MatmulSpec {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  DType a = DType::fp16;
  DType b = a;
  DType out = DType::fp16;
  Layout a_layout = {};
  Layout b_layout = {};
  Layout out_layout = {};
  Dims a_batch = {};  // leading dimensions, which broadcast to out's
  Dims b_batch = {};
  Scaling scale_a = Scaling::none;
  Scaling scale_b = Scaling::none;
  std::optional<DType> bias = {};
  Layout vector_layout = {};     // of the bias and per-line scales
  bool batched_vectors = false;  // they differ from batch to batch
  Activation activation = Activation::none;
  Accumulation accumulation = Accumulation::exact;
  bool allow_tf32 = false;
  double mean = 0;         // of a and b, in deviations. Sums whose terms share a sign lose the most.
  bool gradients = false;  // also da = dy b' and db = a' dy; only for a plain product without batches
};

// Each dtype as it is mostly used. Tensor cores take 8-bit operands only along K, so those come with B column-major.
MatmulSpec usual_matmul(std::int64_t m, std::int64_t n, std::int64_t k, DType dtype);

std::string text_of(const MatmulSpec& spec);

// What `verify` runs every matmul kernel on.
std::vector<MatmulSpec> matmul_edge_specs(bool quick);

// The arguments of one call of ridgeline::matmul.
struct MatmulCall {
  TensorView out;
  TensorView a;
  TensorView b;
  MatmulOptions options = {};
};

class MatmulWorkload : public Workload {
 public:
  explicit MatmulWorkload(const MatmulSpec& spec);

  // Once allocated: the product, then the gradients if there are any.
  std::vector<MatmulCall> calls() const { return calls_on(&GuardedTensor::view); }

  void run(const Context& context) const override;
  double flops() const override;
  double bytes() const override;

 private:
  using ViewOf = TensorView (GuardedTensor::*)() const;

  std::vector<MatmulCall> calls_on(ViewOf view) const;
  Truth truth_of_call(std::size_t index, std::int64_t row_length, std::int64_t depth) const;

  MatmulSpec spec_;
  const GuardedTensor* a_ = nullptr;
  const GuardedTensor* b_ = nullptr;
  const GuardedTensor* out_ = nullptr;
  const GuardedTensor* scale_a_ = nullptr;
  const GuardedTensor* scale_b_ = nullptr;
  const GuardedTensor* bias_ = nullptr;
  const GuardedTensor* dy_ = nullptr;
  const GuardedTensor* da_ = nullptr;
  const GuardedTensor* db_ = nullptr;
};

// Computes the expected rows in fp64 from views of host memory; of `out` it uses only the shape. It shares no code with
// any back end.
void compute_matmul_reference(const MatmulCall& call, Expected& expected);

}  // namespace ridgeline::workloads
