// ridgeline._measure: the harness of `ridgeline bench`, on variants that are Python callables.
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <utility>

#include "cli/commands.h"
#include "harness/bench.h"
#include "python_variants.h"
#include "report/output_file.h"
#include "report/table.h"
#include "ridgeline/error.h"
#include "runtime/text.h"

namespace ridgeline::python {
namespace {

// An output's dtype, by name, and its right values.
using RightOutput = std::pair<std::string, nb::ndarray<const double, nb::c_contig, nb::device::cpu>>;

// What the user says of their own case: the arguments of rl.benchmark.
struct Given {
  std::vector<RightOutput> outputs;
  std::optional<double> tolerance;
  double flops;
  std::optional<double> bytes;
  std::optional<double> input_bytes;  // if there are inputs to copy
};

Dims shape_of(const RightOutput& output) { return Dims(std::span(output.second.shape_ptr(), output.second.ndim())); }

// It has only outputs, since the user's callables hold their own inputs.
class GivenWorkload final : public workloads::Workload {
 public:
  explicit GivenWorkload(const Given& given) : given_(given) {
    for (const RightOutput& output : given.outputs) {
      const DType dtype = dtype_named(output.first).value();
      const auto read_row = [right = output.second.data()](std::int64_t row, std::span<double> values) {
        std::copy_n(right + (row * std::ssize(values)), values.size(), values.begin());
        return 0.0;
      };
      add_output({concat("output ", &output - given.outputs.data()), dtype, shape_of(output)},
                 {workloads::row_by_row(read_row), given.tolerance.value_or(workloads::tolerance_of(dtype)),
                  /*terms_per_element=*/0});
    }
  }

  void run(const Context& /*context*/) const override { fail<Unsupported>("only the user can run this case"); }
  double flops() const override { return given_.flops; }
  double bytes() const override { return given_.bytes.value_or(Workload::bytes()); }
  double rotated_bytes() const override { return Workload::bytes() + given_.input_bytes.value_or(0); }
  // Python makes the copies.
  int replicate(int wanted) override { return given_.input_bytes ? wanted : 1; }

 private:
  const Given& given_;
};

// Returns the record and its table.
std::pair<std::string, std::string> measure_case(const nb::object& python_variants, const std::string& name,
                                                 const workloads::Shape& shape, std::vector<RightOutput> outputs,
                                                 std::optional<double> tolerance, double flops,
                                                 std::optional<double> bytes, std::optional<double> input_bytes,
                                                 std::optional<int> card, const std::string& timing,
                                                 const std::string& cache, const std::optional<std::string>& out) {
  std::optional<report::OutputFile> file;
  if (out) file.emplace(*out);
  const cli::Target target = cli::choose_target({.backend = card ? "auto" : "cpu", .device = card});
  const std::vector<workloads::Case> cases{{"custom", name, shape, outputs.at(0).first}};
  const Given given{std::move(outputs), tolerance, flops, bytes, input_bytes};
  const auto make = [&](const workloads::Case& /*which*/) { return std::make_unique<GivenWorkload>(given); };
  const workloads::Catalog catalog{.tables = {}, .benchmarks = {{name, "", "", {}, make}}};

  PythonVariants variant_source(python_variants);
  const std::vector<std::string> names = variant_source.prepare(catalog, cases, target.device);
  harness::BenchSettings settings = cli::bench_settings(target, timing, cache);
  settings.variant_source = &variant_source;
  std::optional<harness::Telemetry> telemetry;
  if (card) settings.watch_card(telemetry);
  harness::Bench bench(catalog, settings);
  report::Record record{cli::meta_of(target), bench.measure(cases[0])};
  record.meta.complete = true;
  record.meta.throttled = bench.throttling();
  if (telemetry) record.meta.load_after = telemetry->load_after();
  const std::string json = report::to_json(record);
  if (file) file->write(json);
  report::ResultTable table(cases, std::ranges::max(names, {}, &std::string::size).size());
  return {json, table.lines_for(record.rows, report::warning_of(record.meta))};
}

int run_bench(std::vector<std::string> arguments, const nb::object& python_variants) {
  PythonVariants variant_source(python_variants);
  auto console = cli::Console::standard();
  arguments.insert(arguments.begin(), "bench");
  return static_cast<int>(
      cli::run_command_line(std::move(arguments), workloads::standard_catalog(), console, &variant_source));
}

}  // namespace

NB_MODULE(_measure, module) {
  nb::module_::import_("ridgeline._native");  // which translates the library's errors
  module.def("measure_case", measure_case, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
             nb::arg().none(), nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("run_bench", run_bench);
}

}  // namespace ridgeline::python
