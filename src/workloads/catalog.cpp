#include "workloads/catalog.h"

#include "workloads/attention/decode_entries.h"
#include "workloads/attention/entries.h"
#include "workloads/choices.h"
#include "workloads/drawn.h"
#include "workloads/matmul/entries.h"
#include "workloads/models/workload.h"
#include "workloads/moe/entries.h"
#include "workloads/rows/entries.h"

namespace ridgeline::workloads {

const ops::OpInfo& Catalog::table(std::string_view op) const { return choose("op", op, tables, &ops::OpInfo::name); }

const Benchmark& Catalog::benchmark(std::string_view op) const { return choose("op", op, benchmarks, &Benchmark::op); }

const Catalog& standard_catalog() {
  static const Catalog standard = [] {
    Catalog catalog{.tables = ops::all_ops()};
    add_matmul(catalog);
    add_rows(catalog);
    add_attention(catalog);
    add_attention_decode(catalog);
    add_moe(catalog);
    add_models(catalog);
    add_drawn_cases(catalog);
    return catalog;
  }();
  return standard;
}

}  // namespace ridgeline::workloads
