// Everything that `bench` and `verify` can run. An op joins by adding its entries in catalog.cpp.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "harness/workloads/case.h"
#include "harness/workloads/random.h"
#include "harness/workloads/workload.h"
#include "ops/registry.h"
#include "runtime/collections.h"

namespace ridgeline::workloads {

// An op as `bench` names it, such as matmul or matmul_train.
struct Benchmark {
  std::string op;
  std::string table;       // the op whose kernels --all-kernels forces
  std::string shape_form;  // such as "MxNxK": an x between each two extents, and a comma between two forms
  std::vector<std::string> dtypes;
  std::function<std::unique_ptr<Workload>(const Case&)> make;  // given only cases of that form and those dtypes
  const char* (*why_not)(const Case&) = nullptr;               // for an op that refuses some of those cases
  bool in_graphs = true;                                       // else a run that has it is timed by events
  // Options that a user may add to its cases, each with the others that it implies.
  std::map<std::string, Options> settings = {};
  bool only_in_python = false;  // and so left out when the command runs a suite that has other ops too
};

// One op's cases in a suite: each dtype with each of its options, in each shape.
struct Series {
  std::string op;
  std::vector<Shape> shapes;
  std::vector<Shape> cpu_shapes;  // small ones, which replace those on the cpu back end
  std::vector<std::string> dtypes;
  // Asked of any dtype that the op takes, since --dtype may name one that is not listed here.
  std::function<std::vector<Options>(const std::string& dtype)> options = [](const std::string&) {
    return std::vector<Options>(1);
  };
  Options cpu_options = {};  // added to cpu_shapes, where those do not hold every size
};

struct Suite {
  std::string name;
  std::string summary;
  std::vector<Series> series;
  bool by_default = false;  // `bench` runs it when given no names
  std::vector<Series> (*draw)(std::uint64_t seed) =
      nullptr;  // for a suite of random shapes: others in place of its series
};

struct EdgeCase {
  std::string label;  // enough to build it again
  std::function<std::unique_ptr<Workload>()> make;
};

template <class Problem, class Spec>
EdgeCase edge_case_of(const Spec& spec) {
  return {text_of(spec), [spec] { return std::make_unique<Problem>(spec); }};
}

// What `verify` runs each kernel of one table on. The quick list, too, must give every kernel something that it takes.
struct EdgeCases {
  std::string table;
  std::function<std::vector<EdgeCase>(bool quick)> list;
};

// `specs` takes `quick`, and gives what each workload is made from.
template <class Problem, class Specs>
EdgeCases edge_cases_of(const std::string& table, Specs specs) {
  return {table, [specs](bool quick) {
            return transformed(specs(quick), [](const auto& spec) { return edge_case_of<Problem>(spec); });
          }};
}

// What `soak` draws one op's problems with. `large` ones suit a card.
struct DrawnCases {
  std::string op;
  std::function<EdgeCase(const Random& random, bool large)> draw;
};

struct Catalog {
  std::span<const ops::OpInfo> tables;
  std::vector<Benchmark> benchmarks = {};
  std::vector<Suite> suites = {};
  std::vector<EdgeCases> edge_cases = {};
  std::vector<DrawnCases> drawn_cases = {};

  // These throw InvalidArgument, naming the choices.
  const ops::OpInfo& table(std::string_view op) const;
  const Benchmark& benchmark(std::string_view op) const;

  std::unique_ptr<Workload> make(const Case& which) const { return benchmark(which.op).make(which); }
};

const Catalog& standard_catalog();

// Each is in its op's check/entries.cpp.
void add_matmul(Catalog& catalog);
void add_grouped_matmul(Catalog& catalog);
void add_linear(Catalog& catalog);  // after matmul, which it gives a dtype
void add_attention(Catalog& catalog);
void add_attention_decode(Catalog& catalog);
void add_rows(Catalog& catalog);
void add_cross_entropy(Catalog& catalog);
void add_moe(Catalog& catalog);

}  // namespace ridgeline::workloads
