#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ops/attention/check/score_spec.h"

namespace ridgeline::workloads {

struct DecodeSpec {
  std::int64_t batch = 1;
  std::int64_t heads = 1;
  std::int64_t kv_heads = heads;
  std::int64_t queries = 1;
  std::vector<std::int64_t> lengths = {};  // they repeat until the batch is full
  std::vector<std::int64_t> starts = {};   // these too, if there are any
  std::int64_t spare = 0;                  // capacity beyond the longest
  std::int64_t dim = 64;
  std::int64_t v_dim = dim;
  bool latent = false;  // the values are the first columns of the keys
  DType dtype = DType::fp16;
  std::optional<DType> kv_dtype = {};  // e4m3
  std::int64_t page_size = 0;          // zero for a contiguous cache; pages lie in shuffled order
  std::int64_t shared_pages = 0;       // with which every sequence starts
  bool causal = true;
  std::optional<std::int64_t> window = {};
  std::optional<float> scale = {};
  std::optional<DType> sinks = {};
  ScoreSpec score = {};
  bool lse = false;           // only where every query sees a key or a sink, since the check wants finite values
  bool heads_inside = false;  // each token's heads are stored together
  Layout layout = {};         // of the lengths and pages, and of the other tensors unless heads_inside
  std::optional<Layout> kv_layout = {};  // in place of both, for the caches
  double deviation = 1;                  // of q and k
  bool scale_each_head = false;          // in e4m3
};

std::string text_of(const DecodeSpec& spec);

// What `verify` runs.
std::vector<DecodeSpec> decode_edge_specs(bool quick);

}  // namespace ridgeline::workloads
