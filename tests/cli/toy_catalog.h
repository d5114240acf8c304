// A catalog of one op, "double", whose kernels a test supplies.
#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "harness/doubling.h"
#include "harness/workloads/catalog.h"

namespace ridgeline::cli {

class ToyCatalog {
 public:
  using Kernels = std::vector<std::pair<std::string, workloads::Doubling::Op>>;

  // The first kernel is the op's own choice.
  explicit ToyCatalog(Kernels kernels) : kernels_(std::move(kernels)) {
    for (const auto& [name, op] : kernels_) table_.kernels.push_back({name, Backend::cpu});
    catalog_.benchmarks = {{"double", "double", "RxC", {"fp32"}, [this](const workloads::Case& which) {
                              return make(Dims(which.shape));
                            }}};
    catalog_.suites = {{"toy", "two shapes", {{"double", {}, {{2, 3}, {4, 5}}, {"fp32"}}}, true}};
    catalog_.edge_cases = {{"double", [this](bool) {
                              return std::vector<workloads::EdgeCase>{{"empty", [this] { return make({0, 3}); }},
                                                                      {"small", [this] { return make({2, 3}); }},
                                                                      {"larger", [this] { return make({4, 5}); }}};
                            }}};
  }
  ToyCatalog(const ToyCatalog&) = delete;
  ToyCatalog& operator=(const ToyCatalog&) = delete;

  const workloads::Catalog& get() const { return catalog_; }

 private:
  std::unique_ptr<workloads::Workload> make(const Dims& shape) const {
    const auto dispatch = [this](const Context& context, const TensorView& out, const TensorView& x) {
      if (out.element_count() == 0) return;
      const auto kernel = context.kernel.empty()
                              ? kernels_.begin()
                              : std::ranges::find(kernels_, context.kernel, &Kernels::value_type::first);
      kernel->second(context, out, x);
      if (context.trace != nullptr) *context.trace += kernel->first;
    };
    return std::make_unique<workloads::Doubling>(shape, workloads::Layout{.padding = 1}, dispatch);
  }

  Kernels kernels_;
  ops::OpInfo table_{"double", "fp32", {}};
  workloads::Catalog catalog_{.tables = {&table_, 1}};
};

}  // namespace ridgeline::cli
