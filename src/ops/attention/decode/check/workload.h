#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/workloads/workload.h"
#include "ops/attention/check/query_reference.h"

namespace ridgeline::workloads {

struct DecodeSpec {
  std::int64_t batch = 1;
  std::int64_t heads = 1;
  std::int64_t kv_heads = heads;
  std::int64_t queries = 1;
  std::vector<std::int64_t> lengths = {};  // they repeat until the batch is full
  std::int64_t spare = 0;                  // capacity beyond the longest
  std::int64_t dim = 64;
  DType dtype = DType::fp16;
  std::int64_t page_size = 0;  // zero for a contiguous cache; pages lie in shuffled order
  std::optional<std::int64_t> window = {};
  std::optional<float> scale = {};
  std::optional<DType> sinks = {};
  bool lse = false;           // only where every query sees a key or a sink, since the check wants finite values
  bool heads_inside = false;  // each token's heads are stored together
  Layout layout = {};         // of the lengths and pages, and of the other tensors unless heads_inside
  double deviation = 1;       // of q and k
};

std::string text_of(const DecodeSpec& spec);

// Whatever no query sees is poison: NaN in the caches, and -1 in the page table.
// Its inputs are q, k_cache, v_cache, lengths, and then pages and sinks if it has them.
class DecodeWorkload : public Workload {
 public:
  explicit DecodeWorkload(const DecodeSpec& spec);

  void run(const Context& context) const override;
  double bytes() const override;  // but for the keys and values before the window

 private:
  void finish_inputs() override;
  void poison_unless(const std::vector<bool>& tokens_seen);

  bool paged() const { return spec_.page_size > 0; }
  std::int64_t length_of(std::int64_t sequence) const;
  std::int64_t first_key(std::int64_t sequence, std::int64_t query) const;
  // These treat a contiguous cache as a page for each sequence.
  std::int64_t page_rows() const { return k_->shape()[2]; }
  std::int64_t page_of(std::int64_t sequence, std::int64_t key) const;
  QueryReference reference_of(std::int64_t row) const;

  DecodeSpec spec_;
  std::vector<std::int32_t> page_order_;
  const GuardedTensor* q_ = nullptr;
  GuardedTensor* k_ = nullptr;
  GuardedTensor* v_ = nullptr;
  GuardedTensor* lengths_ = nullptr;
  GuardedTensor* pages_ = nullptr;
  const GuardedTensor* sinks_ = nullptr;
  const GuardedTensor* out_ = nullptr;
  const GuardedTensor* lse_ = nullptr;
};

}  // namespace ridgeline::workloads
