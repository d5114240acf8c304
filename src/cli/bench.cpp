#include "harness/bench.h"

#include <algorithm>
#include <set>

#include "cli/commands.h"
#include "cli/interruption.h"
#include "harness/telemetry/telemetry.h"
#include "harness/workloads/choices.h"
#include "report/output_file.h"
#include "report/record.h"
#include "report/table.h"

namespace ridgeline::cli {
namespace {

using workloads::Case;
using workloads::Catalog;
using workloads::Result;
using workloads::Status;

std::string name_of_case(const Case& which) {
  return concat(which.op, ' ', workloads::text_of(which.shape), ' ', which.dtype);
}

std::string list_of_suites(const Catalog& catalog) {
  std::vector<report::Cells> suites{{"suite", "cases"}};
  for (const workloads::Suite& suite : catalog.suites) {
    suites.push_back({suite.name, concat(suite.summary, suite.by_default ? " (default)" : "")});
  }
  std::vector<report::Cells> ops{{"op", "shape", "dtypes"}};
  for (const workloads::Benchmark& op : catalog.benchmarks)
    ops.push_back({op.op, op.shape_form, workloads::list_of(op.dtypes)});
  return concat(report::aligned(suites, "ll"), '\n', report::aligned(ops, "lll"));
}

std::string list_of_cases(const std::vector<Case>& cases) {
  std::vector<report::Cells> rows{{"suite", "op", "shape", "dtype", "options"}};
  for (const Case& which : cases) {
    rows.push_back(
        {which.suite, which.op, workloads::text_of(which.shape), which.dtype, workloads::text_of(which.options)});
  }
  return report::aligned(rows, "lllll");
}

void require_room(const Catalog& catalog, const Case& which, Device device) {
  try {
    catalog.make(which)->require_room(device);
  } catch (const InvalidArgument& refusal) {
    fail<InvalidArgument>(name_of_case(which), " is too large: ", refusal.what());
  }
}

void require_known(const std::vector<std::string>& peers, const std::vector<std::string>& variants) {
  const std::vector<std::string> own_peers = harness::Peers::names();
  std::set<std::string> known(variants.begin(), variants.end());
  known.insert(own_peers.begin(), own_peers.end());
  known.erase(std::string(workloads::kOwnVariant));
  for (const std::string& peer : peers) workloads::choose("peer", peer, known, std::identity{});
}

// If nothing else was chosen they stay, and are recorded as skipped with the reason.
void drop_python_cases(std::vector<Case>& cases, const Catalog& catalog) {
  const auto needs_python = [&](const Case& one) { return catalog.benchmark(one.op).only_in_python; };
  if (!std::ranges::all_of(cases, needs_python)) std::erase_if(cases, needs_python);
}

harness::BenchSettings settings_of(const BenchArguments& arguments, const Target& target, bool in_graphs) {
  harness::BenchSettings settings = bench_settings(target, arguments.timing, arguments.cache);
  settings.in_graphs = in_graphs;
  settings.all_kernels = arguments.all_kernels;
  if (arguments.no_peers || !arguments.peers.empty()) settings.peers.names = arguments.peers;
  settings.variant_source = arguments.variant_source;
  if (arguments.selection.quick)
    settings.rules.time_per_variant = settings.rules.settling_time = settings.rules.settled_time = 0;
  return settings;
}

std::string introduction(const Target& target, const harness::BenchSettings& settings, bool own_shapes) {
  const bool on_cpu = target.device.kind == Device::Kind::cpu;
  return concat("Running ", on_cpu && own_shapes ? "small shapes " : "", "on ", target.description,
                ".\nTiming: ", name_of(settings.actual_timing()), on_cpu ? " (plain calls on the host's clock)" : "",
                ". Cache: ", name_of(settings.cache), ".\n");
}

std::size_t variant_width(const Catalog& catalog, bool all_kernels) {
  std::size_t longest = 0;
  for (const ops::OpInfo& table : catalog.tables) {
    for (const KernelId& kernel : table.kernels) longest = std::max(longest, kernel.name.size() + 1);
  }
  return workloads::kOwnVariant.size() + (all_kernels ? longest : 0);
}

// Saves and sums up however many cases have finished.
void conclude(const report::Record& record, const std::optional<report::OutputFile>& file, Console& console) {
  if (record.rows.empty()) return;
  if (file) file->write(report::to_json(record));
  console.print(report::summary_text(record.rows, report::warning_of(record.meta)));
  for (const auto& [peer, peer_version] : record.meta.peers)
    console.print(concat("Peer: ", peer, ' ', peer_version, ".\n"));
  const report::Meta& meta = record.meta;
  if (meta.load_before.is_busy() || meta.load_after.is_busy()) {
    console.print(concat("Another program was using the card, so these times are unreliable (before: ",
                         text_of(meta.load_before), "; after: ", text_of(meta.load_after), ").\n"));
  }
}

Exit exit_for(const report::Record& record) {
  if (std::ranges::count(record.rows, Status::wrong, &Result::status) > 0) return Exit::check_failed;
  const bool missed =
      std::ranges::any_of(record.rows, [](const Result& row) { return row.is_ours() && row.status != Status::ok; });
  return missed || !record.meta.complete ? Exit::could_not_measure : Exit::fine;
}

}  // namespace

harness::BenchSettings bench_settings(const Target& target, std::string_view timing, std::string_view cache) {
  const auto position = [](const char* what, std::string_view name, const auto& names) {
    return &workloads::choose(what, name, names, std::identity{}) - names.data();
  };
  return {.device = target.device,
          .backend = target.backend,
          .timing = static_cast<harness::TimingMode>(position("timing", timing, harness::kTimingNames)),
          .cache = static_cast<harness::CacheState>(position("cache", cache, harness::kCacheNames))};
}

Exit run_bench(const BenchArguments& arguments, const Catalog& catalog, Console& console) {
  workloads::Selection selection = arguments.selection;
  const Target target = choose_target(arguments.target);
  selection.on_cpu = target.device.kind == Device::Kind::cpu;
  std::vector<Case> cases = workloads::select_cases(catalog, selection);
  if (arguments.variant_source == nullptr) drop_python_cases(cases, catalog);
  if (arguments.list) {
    const bool chose = !selection.names.empty() || !selection.shapes.empty() || !selection.dtypes.empty();
    console.print(chose ? list_of_cases(cases) : list_of_suites(catalog));
    return Exit::fine;
  }
  for (const Case& which : cases) require_room(catalog, which, target.device);
  std::optional<report::OutputFile> file;
  if (arguments.out) file.emplace(*arguments.out);

  const bool in_graphs =
      std::ranges::all_of(cases, [&](const Case& one) { return catalog.benchmark(one.op).in_graphs; });
  harness::BenchSettings settings = settings_of(arguments, target, in_graphs);
  report::Record record{meta_of(target)};
  std::optional<harness::Telemetry> telemetry;
  if (!selection.on_cpu) record.meta.load_before = settings.watch_card(telemetry).load_before();

  std::size_t width = variant_width(catalog, arguments.all_kernels);
  std::vector<std::string> names;
  if (arguments.variant_source != nullptr) {
    if (arguments.all_kernels) fail<InvalidArgument>("--all-kernels is only for `ridgeline bench`");
    arguments.variant_source->configure(settings.peers, settings.launch() != harness::Launch::plain);
    names = arguments.variant_source->prepare(catalog, cases, target.device);
    for (const std::string& name : names) width = std::max(width, name.size());
  }
  require_known(arguments.peers, names);

  harness::Bench bench(catalog, settings);
  report::ResultTable table(cases, width);
  console.print(introduction(target, settings, selection.shapes.empty()));

  std::size_t done = 0;
  Interruption interruption([&] {
    try {
      if (!record.meta.complete) conclude(record, file, console);
    } catch (const Error& failure) {
      console.complain(failure.what());
    }
    console.complain(concat("interrupted after ", done, " of ", cases.size(), " cases"));
  });

  try {
    for (const Case& which : cases) {
      interruption.hold_during(
          [&] { console.progress(concat('[', done + 1, '/', cases.size(), "] ", name_of_case(which))); });
      const std::vector<Result> rows = bench.measure(which);
      interruption.hold_during([&] {
        ++done;
        record.rows.insert(record.rows.end(), rows.begin(), rows.end());
        record.meta.peers = bench.peer_versions();
        record.meta.throttled = bench.throttling();
        console.print(table.lines_for(rows, report::warning_of(record.meta)));
      });
    }
  } catch (const std::exception& failure) {
    interruption.hold_during([&] { console.complain(concat(name_of_case(cases[done]), ": ", failure.what())); });
  }
  interruption.hold_during([&] {
    record.meta.complete = done == cases.size();
    if (telemetry && record.meta.complete) record.meta.load_after = telemetry->load_after();
    conclude(record, file, console);
  });
  return exit_for(record);
}

}  // namespace ridgeline::cli
