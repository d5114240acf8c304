// Attention and its gradients in fp64. Each function fills one row of a result, and returns the size of its terms.
#pragma once

#include <mutex>

#include "ops/attention/check/cache_map.h"
#include "ops/attention/check/query_reference.h"
#include "ops/attention/check/spec.h"

namespace ridgeline::workloads {

// Null if absent.
struct AttentionInputs {
  GuardedTensor* q = nullptr;
  GuardedTensor* k = nullptr;
  GuardedTensor* v = nullptr;
  const GuardedTensor* sinks = nullptr;
  const GuardedTensor* scale_q = nullptr;
  const GuardedTensor* scale_k = nullptr;
  const GuardedTensor* scale_v = nullptr;
  const GuardedTensor* dout = nullptr;
  const GuardedTensor* dlse = nullptr;
  // The forward pass's results. Without them one row of dk would cost a whole head's attention. A wrong lse still
  // shows, since dq does not use it.
  GuardedTensor* out = nullptr;
  GuardedTensor* lse = nullptr;
  Scores scores = {};
  CacheMap cache = {};  // if it is paged
};

class AttentionReference {
 public:
  AttentionReference(const AttentionSpec& spec, const AttentionInputs& inputs) : spec_(spec), inputs_(inputs) {}

  double out(std::int64_t row, std::span<double> values) const;
  double lse(std::int64_t row, std::span<double> values) const;
  double dq(std::int64_t row, std::span<double> values) const;
  double dk(std::int64_t row, std::span<double> values) const { return key_gradient(row, values, /*of_values=*/false); }
  double dv(std::int64_t row, std::span<double> values) const { return key_gradient(row, values, /*of_values=*/true); }
  double dsinks(std::int64_t row, std::span<double> values) const;
  double dmask(std::int64_t row, std::span<double> values) const;

 private:
  struct Place {
    std::int64_t sequence;
    std::int64_t head;
    std::int64_t position;
  };

  // Numbers the rows of q, or of k.
  struct Side {
    const std::vector<int>& offsets;
    std::int64_t heads;
    std::int64_t length;

    std::int64_t begin(std::int64_t sequence) const { return offsets[static_cast<std::size_t>(sequence)]; }
    std::int64_t length_of(std::int64_t sequence) const {
      return offsets.empty() ? length : begin(sequence + 1) - begin(sequence);
    }
    std::int64_t row_of(const Place& place) const;
    std::optional<Place> place_of(std::int64_t row) const;  // none for a row of no sequence
  };

  // What a score's gradient subtracts from its weight's.
  struct Mean {
    double value;
    double term_size;
  };

  Side queries() const { return {spec_.q_offsets, spec_.heads, spec_.queries}; }
  Side keys() const { return {spec_.k_offsets, spec_.kv_heads, spec_.keys}; }
  std::int64_t group() const { return spec_.heads / spec_.kv_heads; }

  Query query_at(const Place& place) const;
  double scale_of(std::int64_t head) const;
  double per_query(const GuardedTensor& tensor, const Place& query) const;
  QueryReference attend(const Place& query) const;
  Denominator denominator_of(const Place& query) const;
  Mean mean_of(const Place& query, std::span<const double> dout) const;
  // Calls use(key, gradient of its logit, size of that gradient's terms) for each key that the query sees.
  template <class Use>
  void for_each_logit_gradient(const Place& query, Use use) const;
  double key_gradient(std::int64_t row, std::span<double> values, bool of_values) const;

  const AttentionSpec& spec_;
  const AttentionInputs& inputs_;
  mutable std::once_flag found_denominators_;
  mutable std::vector<Denominator> denominators_;
};

}  // namespace ridgeline::workloads
