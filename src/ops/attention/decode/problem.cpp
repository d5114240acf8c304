#include "ops/attention/decode/problem.h"

#include "ridgeline/error.h"
#include "runtime/shapes.h"
#include "runtime/text.h"

namespace ridgeline::ops::attention::decode {
namespace {

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  fail<InvalidArgument>("attention_decode: ", parts...);
}

void check_caches(const Dims& q, const Dims& k, const Dims& v, bool paged) {
  if (q.size() != 4) refuse("q is ", q, "; it must be [batch, heads, queries, dim]");
  if (k.size() != 4 || k[3] != q[3] || (!paged && k[0] != q[0])) {
    refuse("q is ", q, " but k_cache is ", k, "; it must be ",
           paged ? "[pages, kv_heads, page_size, dim]" : "[batch, kv_heads, capacity, dim] unless pages is given");
  }
  if (without_last(v, 1) != without_last(k, 1))
    refuse("k_cache is ", k, " but v_cache is ", v, "; they must be the same, but for their last dimension");
}

void check_dtypes(DType out, DType q, DType k, DType v) {
  if (is_half(q) && (k == q || k == DType::e4m3) && v == k && out == q) return;
  refuse("q, k_cache, v_cache and out are ", q, ", ", k, ", ", v, " and ", out,
         "; they must be all fp16 or all bf16, but both caches may be e4m3");
}

IndexTable table_of(const char* name, const TensorView& view, std::int64_t batch) {
  if (view.dtype() != DType::int32 || view.shape() != Dims{batch}) {
    refuse(name, " is ", view.dtype(), ' ', view.shape(), "; it must be [", batch, "] in int32");
  }
  return {static_cast<const std::int32_t*>(view.data()), view.strides()[0]};
}

}  // namespace

Problem lower(const TensorView& out, const TensorView& q, const TensorView& k_cache, const TensorView& v_cache,
              const TensorView& lengths, const AttentionDecodeOptions& options) {
  const auto& pages = options.pages;
  check_caches(q.shape(), k_cache.shape(), v_cache.shape(), pages.has_value());
  check_dtypes(out.dtype(), q.dtype(), k_cache.dtype(), v_cache.dtype());
  const std::int64_t batch = q.shape()[0];
  const IndexTable checked_lengths = table_of("lengths", lengths, batch);
  if (options.score.mask || options.score.dropout != 0) refuse("it takes neither a mask nor dropout");
  Problem problem{
      attention::lower({"attention_decode", out, q, k_cache, v_cache, {}, {}, kMaxLatentDim, kMaxLatentValueDim},
                       {.causal = options.causal,
                        .scale = options.scale,
                        .window = options.window,
                        .sinks = options.sinks,
                        .lse = options.lse,
                        .scale_k = options.scale_k,
                        .scale_v = options.scale_v,
                        .score = options.score,
                        .pages = pages})};
  if (pages && problem.pages.count == 0) problem.sequences.keys.length = 0;  // page 0 cannot stand in for a missing one
  problem.lengths = checked_lengths;
  if (options.starts) problem.starts = table_of("starts", *options.starts, batch);
  return problem;
}

}  // namespace ridgeline::ops::attention::decode
