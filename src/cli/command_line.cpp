// All parsing is here, since CLI11 is slow to compile.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <exception>
#include <utility>

#include "cli/commands.h"
#include "harness/workloads/choices.h"
#include "ridgeline/error.h"
#include "ridgeline/version.h"
#include "runtime/text.h"

namespace ridgeline::cli {
namespace {

// One value each time it is given, so that it does not swallow the names after it.
CLI::Option* add_repeatable(CLI::App& command, const char* name, std::vector<std::string>& values, const char* help) {
  return command.add_option(name, values, help)->allow_extra_args(false);
}

// CLI11's own reading of an optional would take an empty value for none.
template <class Value>
void add_optional(CLI::App& command, const char* name, const char* type, std::optional<Value>& value,
                  const char* help) {
  command.add_option_function<Value>(name, [&value](const Value& given) { value = given; }, help)->type_name(type);
}

void add_target(CLI::App& command, TargetArguments& target) {
  command.add_option("--backend", target.backend, "auto (the default), sm90, sm80 or cpu")->type_name("NAME");
  add_optional(command, "--device", "N", target.device, "The card's number (default 0)");
}

void add_count(CLI::App& command, const std::string& name, int most, workloads::Options& options, const char* help) {
  command
      .add_option_function<std::int64_t>(
          workloads::flag_of(name), [&options, name](std::int64_t count) { options[name] = count; }, help)
      ->check(CLI::Range(1, most))
      ->type_name("N");
}

CLI::App* add_bench(CLI::App& app, BenchArguments& bench) {
  CLI::App* command = app.add_subcommand("bench", "Check kernels, then time them beside their peers");
  workloads::Selection& selection = bench.selection;
  command->add_option("names", selection.names, "Suites or ops; --list shows them")->type_name("SUITE|OP");
  add_repeatable(*command, "--shape", selection.shapes, "Use this shape, such as 4096x4096x4096; repeatable")
      ->type_name("SHAPE");
  add_repeatable(*command, "--dtype", selection.dtypes, "Use this dtype, such as fp16; repeatable")->type_name("NAME");
  command
      ->add_option("--timing", bench.timing,
                   "graph (the default) is device time; events includes launching; isolated puts a tiny kernel between "
                   "calls; sustained runs each variant alone for a second")
      ->check(CLI::IsMember(harness::kTimingNames));
  command
      ->add_option(
          "--cache", bench.cache,
          "rotating (the default) gives each call its own tensors; warm reuses them; cold flushes before each call")
      ->check(CLI::IsMember(harness::kCacheNames));
  constexpr int kMostTokens = 1 << 29;
  add_count(*command, "kv_heads", 1024, selection.options, "For attention: the heads of the keys and values");
  add_count(*command, "queries", kMostTokens, selection.options,
            "For attention: the queries, against the shape's keys");
  add_count(*command, "window", kMostTokens, selection.options, "For attention: the keys that a causal query sees");
  add_count(*command, "softcap", 1 << 20, selection.options, "For attention: the soft cap of the scores");
  add_count(*command, "v_dim", 256, selection.options, "For attention: the dim of the values");
  add_count(*command, "top_k", 16, selection.options, "For moe: the experts for each token (default 4)");
  add_count(*command, "tp", 512, selection.options, "For moe: time the widest of N slices of each expert");
  add_count(*command, "ep", 512, selection.options, "For moe: time the largest of N groups of experts");
  command->add_option("--seed", selection.seed, "For matmul-random: draw the shapes from this seed (default 1)")
      ->type_name("N")
      ->check(CLI::NonNegativeNumber);
  add_target(*command, bench.target);
  command->add_flag("--quick", selection.quick, "Three shapes of each suite, and fewer samples");
  command->add_flag("--list", bench.list, "List the suites, or the chosen cases, and run nothing");
  CLI::Option* peer =
      add_repeatable(*command, "--peer", bench.peers, "Time only this peer beside Ridgeline; repeatable")
          ->type_name("NAME");
  command->add_flag("--no-peers", bench.no_peers, "Time Ridgeline alone, at the clock that its own power draw allows")
      ->excludes(peer);
  command->add_flag("--all-kernels", bench.all_kernels, "Also time every kernel that takes each case");
  add_optional(*command, "--out", "FILE.json", bench.out, "Write the record here");
  return command;
}

CLI::App* add_verify(CLI::App& app, VerifyArguments& verify) {
  CLI::App* command = app.add_subcommand("verify", "Check every kernel against fp64, on edge cases");
  command->add_option("ops", verify.ops, "The ops to check (default all)")->type_name("OP");
  add_repeatable(*command, "--kernel", verify.kernels, "Check only this kernel; repeatable")->type_name("NAME");
  add_target(*command, verify.target);
  command->add_flag("--quick", verify.quick, "A few small cases, as for compute-sanitizer");
  return command;
}

CLI::App* add_soak(CLI::App& app, SoakArguments& soak) {
  CLI::App* command = app.add_subcommand("soak", "Check random problems on several streams; watch for hangs and leaks");
  command->add_option("ops", soak.ops, "The ops to draw from (default all)")->type_name("OP");
  command->add_option("--for", soak.duration, "How long to go on (default 1m)")->type_name("DURATION");
  command->add_option("--seed", soak.seed, "Of the first round; each later one adds 1 (default 1)")->type_name("N");
  command->add_option("--streams", soak.streams, "Problems at once (default 4)")->check(CLI::Range(1, 64));
  command->add_option("--patience", soak.patience, "A round that takes longer has hung (default 1m)")
      ->type_name("DURATION");
  add_target(*command, soak.target);
  return command;
}

void add_probe_options(CLI::App& command, ProbeOptions& options) {
  add_optional(command, "--seconds", "S", options.seconds, "How long each test runs at each size (default 2)");
  add_optional(command, "--soak", "DURATION", options.soak, "Then watch for decay and wrong results, as for 10m");
  add_optional(command, "--baseline", "FILE", options.baseline, "A healthy card's probe file, to judge its model by");
}

CLI::App* add_probe(CLI::App& app, ProbeArguments& probe) {
  CLI::App* command = app.add_subcommand("probe", "Find out whether a card is slow, capped, shared or wrong");
  command->add_option("--device", probe.device, "The card's number (default 0), or all at once")->type_name("N|all");
  add_probe_options(*command, probe.options);
  add_optional(*command, "--out", "FILE.json|DIR/", probe.out, "Write the record here; a folder gets a file a card");
  command->add_flag("--json", probe.json, "Print the record in place of the table");
  return command;
}

CLI::App* add_fleet(CLI::App& app, FleetArguments& fleet) {
  CLI::App* command = app.add_subcommand("fleet", "Probe every card of many hosts over ssh");
  command->add_option("hosts", fleet.hosts_file, "A host or a pasted ssh command on each line")
      ->type_name("HOSTS_FILE")
      ->required();
  add_probe_options(*command, fleet.options);
  command->add_option("--out", fleet.out, "The folder for the records (default ridgeline-fleet)")->type_name("DIR");
  command->add_option("--parallel", fleet.parallel, "Hosts at once (default 32)")->check(CLI::Range(1, 256));
  add_optional(*command, "--timeout", "DURATION", fleet.timeout, "For each host (default 15m, more for longer tests)");
  add_optional(*command, "--price", "PRICE", fleet.price, "Of one card for an hour, where the host's line gives none");
  add_optional(*command, "--program", "FILE", fleet.program, "What to copy (default ridgeline-standalone)");
  add_optional(*command, "--ssh-config", "FILE", fleet.ssh_config, "Use this in place of ~/.ssh/config");
  command->add_flag("--accept-new-keys", fleet.accept_new_keys, "Trust and remember hosts that ssh has not met");
  return command;
}

CLI::App* add_report(CLI::App& app, ReportArguments& report) {
  CLI::App* command = app.add_subcommand("report", "Turn result files, ours or other tools', into tables and charts");
  command->add_option("files", report.files, "Result files, or folders of them")->required()->type_name("FILE");
  command->add_option("--format", report.format, "By default that of --out's extension, or text")
      ->check(CLI::IsMember({"text", "md", "csv", "json", "html", "roofline-csv", "gpubench"}));
  add_optional(*command, "--out", "FILE", report.out, "Write here; Markdown's charts go beside it");
  command->add_option("--card", report.card, "The card of files that name none, for their roofs")->type_name("NAME");
  command->add_flag("--brief", report.brief, "Summaries, the main charts and a line for each case");
  return command;
}

CLI::App* add_compare(CLI::App& app, CompareArguments& compare) {
  CLI::App* command = app.add_subcommand("compare", "List what got faster or slower; exit 1 on a regression");
  command->add_option("old", compare.old_path, "The earlier result file, or folder")->required()->type_name("OLD");
  command->add_option("new", compare.new_path, "The later one")->required()->type_name("NEW");
  command->add_option("--threshold", compare.threshold, "Ignore changes up to this (default 5)")->type_name("PERCENT");
  return command;
}

Exit parse_and_run(std::vector<std::string> arguments, const workloads::Catalog& catalog, Console& console,
                   harness::VariantSource* variant_source) {
  CLI::App app("Benchmarks and verifies Ridgeline's transformer kernels.", "ridgeline");
  app.set_version_flag("--version", concat("ridgeline ", version()));
  app.require_subcommand(0, 1);
  BenchArguments bench;
  bench.variant_source = variant_source;
  VerifyArguments verify;
  ReportArguments report;
  CompareArguments compare;
  SoakArguments soak;
  ProbeArguments probe;
  FleetArguments fleet;
  std::optional<Exit> exit;
  app.add_subcommand("info", "Show the devices, and each op's kernels")->callback([&] {
    exit = run_info(catalog, console);
  });
  add_bench(app, bench)->callback([&] { exit = run_bench(bench, catalog, console); });
  add_verify(app, verify)->callback([&] { exit = run_verify(verify, catalog, console); });
  add_soak(app, soak)->callback([&] { exit = run_soak(soak, catalog, console); });
  add_probe(app, probe)->callback([&] { exit = run_probe(probe, console); });
  add_fleet(app, fleet)->callback([&] { exit = run_fleet(fleet, console); });
  add_report(app, report)->callback([&] { exit = run_report(report, console); });
  add_compare(app, compare)->callback([&] { exit = run_compare(compare, console); });
  if (!arguments.empty() && !arguments.front().starts_with('-')) {
    const std::vector<CLI::App*> commands = app.get_subcommands({});
    workloads::choose("command", arguments.front(), commands, &CLI::App::get_name);
  }

  try {
    std::ranges::reverse(arguments);
    app.parse(arguments);
  } catch (const CLI::Success& request) {
    std::ostringstream text;
    app.exit(request, text);
    console.print(text.str());
    return Exit::fine;
  } catch (const CLI::ParseError& mistake) {
    fail<InvalidArgument>(mistake.what(), "; --help shows the usage");
  }
  if (!exit) fail<InvalidArgument>("give a command\n\n", app.help());
  return *exit;
}

}  // namespace

Exit run_command_line(std::vector<std::string> arguments, const workloads::Catalog& catalog, Console& console,
                      harness::VariantSource* variant_source) {
  try {
    const Exit exit = parse_and_run(std::move(arguments), catalog, console, variant_source);
    if (exit == Exit::fine && console.lost_output()) fail<Error>("cannot write to standard output");
    return exit;
  } catch (const InvalidArgument& mistake) {
    console.complain(mistake.what());
    return Exit::bad_input;
  } catch (const std::exception& failure) {
    console.complain(failure.what());
    return Exit::could_not_measure;
  }
}

}  // namespace ridgeline::cli
