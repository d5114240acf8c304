#include "ops/attention/decode/problem.h"

#include <algorithm>

#include "ridgeline/error.h"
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
  if (v != k) refuse("k_cache is ", k, " but v_cache is ", v, "; they must be the same");
}

void check_dtypes(DType out, DType q, DType k, DType v) {
  if (is_half(q) && k == q && v == q && out == q) return;
  refuse("q, k_cache, v_cache and out are ", q, ", ", k, ", ", v, " and ", out, "; they must be all fp16 or all bf16");
}

IndexTable table_of(const char* name, const TensorView& view, std::int64_t batch) {
  if (view.dtype() != DType::int32 || view.shape() != Dims{batch}) {
    refuse(name, " is ", view.dtype(), ' ', view.shape(), "; it must be [", batch, "] in int32");
  }
  return {static_cast<const std::int32_t*>(view.data()), view.strides()[0]};
}

void check_pages(const TensorView& pages, std::int64_t batch, const Dims& cache) {
  if (pages.dtype() != DType::int32 || pages.rank() != 2 || pages.shape()[0] != batch) {
    refuse("pages is ", pages.dtype(), ' ', pages.shape(), "; it must be [", batch, ", pages_per_sequence] in int32");
  }
  if (cache[2] == 0) refuse("k_cache is ", cache, "; a page must hold at least one token");
  if (std::max(pages.shape()[1], std::int64_t{1}) > kMaxLength / cache[2] || cache[0] > kMaxLength) {
    refuse("k_cache is ", cache, " and pages is ", pages.shape(),
           "; neither the pages nor a sequence's capacity may pass ", kMaxLength);
  }
}

// The first page, as if it were every sequence's whole cache, so that attention can check and lower the rest.
TensorView first_page(const TensorView& cache, std::int64_t batch) {
  const Dims& shape = cache.shape();
  Dims strides = cache.strides();
  strides[0] = 0;
  return {cache.data(), cache.dtype(), {batch, shape[1], shape[0] == 0 ? 0 : shape[2], shape[3]}, strides};
}

}  // namespace

Problem lower(const TensorView& out, const TensorView& q, const TensorView& k_cache, const TensorView& v_cache,
              const TensorView& lengths, const AttentionDecodeOptions& options) {
  const auto& pages = options.pages;
  check_caches(q.shape(), k_cache.shape(), v_cache.shape(), pages.has_value());
  check_dtypes(out.dtype(), q.dtype(), k_cache.dtype(), v_cache.dtype());
  const std::int64_t batch = q.shape()[0];
  const IndexTable checked_lengths = table_of("lengths", lengths, batch);
  if (pages && options.starts) refuse("starts is for a contiguous cache, so it cannot go with pages");
  if (pages) check_pages(*pages, batch, k_cache.shape());

  const auto dense = [&](const TensorView& cache) { return pages ? first_page(cache, batch) : cache; };
  Problem problem{attention::lower(
      {"attention_decode", out, q, dense(k_cache), dense(v_cache)},
      {.causal = true, .scale = options.scale, .window = options.window, .sinks = options.sinks, .lse = options.lse})};
  problem.lengths = checked_lengths;
  if (options.starts) problem.starts = table_of("starts", *options.starts, batch);
  if (!pages) return problem;

  problem.pages = {static_cast<const std::int32_t*>(pages->data()), pages->strides()[0], pages->strides()[1]};
  problem.sequences.keys.length *= static_cast<int>(pages->shape()[1]);
  problem.page_count = static_cast<int>(k_cache.shape()[0]);
  problem.page_size = Divisor(static_cast<int>(k_cache.shape()[2]));
  problem.k.batch_stride = problem.page_count > 1 ? k_cache.strides()[0] : 0;
  problem.v.batch_stride = problem.page_count > 1 ? v_cache.strides()[0] : 0;
  return problem;
}

}  // namespace ridgeline::ops::attention::decode
