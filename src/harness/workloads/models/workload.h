#pragma once

#include <cstdint>

#include "harness/workloads/catalog.h"
#include "harness/workloads/supplied_truths.h"

namespace ridgeline::workloads {

struct ModelSizes {
  std::int64_t layers;
  std::int64_t width;
  std::int64_t hidden;  // of the MLP, or of each expert
  std::int64_t heads;
  std::int64_t kv_heads;
  std::int64_t dim;
  std::int64_t vocabulary;
  std::int64_t experts = 0;
  std::int64_t top_k = 1;
  std::int64_t window = 0;     // of every other layer
  bool mxfp4 = false;          // whether the experts are
  std::int64_t lora_rank = 0;  // of the adapters on attention's four projections
  bool fp8 = false;            // whether the linear layers but the head are
};

enum class ModelStep : std::uint8_t { train, lora, prefill, decode, generate };

// A step of a whole Transformers model. Its result is the losses of the first steps of training, the adapters'
// gradients at LoRA's first step, one sequence's logits at the first steps of generation, or else each sequence's last
// logits.
class ModelWorkload : public Workload, public SuppliedTruths {
 public:
  // `length` counts a sequence's tokens, which in decoding are cached but for the last. In generation it
  // is the prompt's, and the step is the mean one of 256 that follow.
  ModelWorkload(ModelStep step, const ModelSizes& sizes, std::int64_t batch, std::int64_t length);

  void run(const Context& context) const override;
  double flops() const override;
  double bytes() const override;
  // Its layers are the rotation.
  int replicate(int /*wanted*/) override { return 1; }

  const ModelSizes& sizes() const { return sizes_; }

 private:
  bool decodes() const { return step_ == ModelStep::decode || step_ == ModelStep::generate; }
  double tokens() const;
  double keys_seen(std::int64_t window) const;

  ModelStep step_;
  ModelSizes sizes_;
  std::int64_t batch_;
  std::int64_t length_;
};

void add_models(Catalog& catalog);

}  // namespace ridgeline::workloads
