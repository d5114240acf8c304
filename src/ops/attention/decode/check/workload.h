#pragma once

#include "harness/workloads/workload.h"
#include "ops/attention/check/cache_map.h"
#include "ops/attention/check/query_reference.h"
#include "ops/attention/decode/check/spec.h"

namespace ridgeline::workloads {

// Whatever no query sees is poison. Its inputs are named as the Python function's arguments.
class DecodeWorkload : public Workload {
 public:
  explicit DecodeWorkload(const DecodeSpec& spec);

  void run(const Context& context) const override;
  double bytes() const override;  // but for the keys and values before the window

 private:
  void declare_inputs();
  void finish_inputs() override;

  std::int64_t length_of(std::int64_t sequence) const;
  std::int64_t start_of(std::int64_t sequence) const;
  std::int64_t first_key(std::int64_t sequence) const;  // that any query sees
  std::int64_t kv_head_of(std::int64_t row) const;
  QueryReference reference_of(std::int64_t row) const;

  DecodeSpec spec_;
  std::int64_t capacity_;
  CacheMap cache_;
  Scores scores_;
  const GuardedTensor* q_ = nullptr;
  GuardedTensor* k_ = nullptr;
  GuardedTensor* v_ = nullptr;
  GuardedTensor* lengths_ = nullptr;
  GuardedTensor* starts_ = nullptr;
  GuardedTensor* pages_ = nullptr;
  const GuardedTensor* sinks_ = nullptr;
  const GuardedTensor* scale_k_ = nullptr;
  const GuardedTensor* scale_v_ = nullptr;
  const GuardedTensor* out_ = nullptr;
  const GuardedTensor* lse_ = nullptr;
};

}  // namespace ridgeline::workloads
