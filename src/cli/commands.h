// The subcommands. Each throws Error for what stops it, which run_command_line turns into a message and an exit code.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/console.h"
#include "cli/target.h"
#include "harness/bench.h"
#include "harness/workloads/catalog.h"
#include "harness/workloads/selection.h"

namespace ridgeline::cli {

enum class Exit : std::uint8_t { fine, check_failed, bad_input, could_not_measure };

struct BenchArguments {
  workloads::Selection selection;
  TargetArguments target;
  std::string timing = "graph";
  std::string cache = "rotating";
  bool list = false;
  bool all_kernels = false;
  bool no_peers = false;
  std::vector<std::string> peers;
  std::optional<std::string> out;
  harness::VariantSource* variant_source = nullptr;
};

struct VerifyArguments {
  std::vector<std::string> ops;
  std::vector<std::string> kernels;
  TargetArguments target;
  bool quick = false;
};

struct SoakArguments {
  std::vector<std::string> ops;
  TargetArguments target;
  std::string duration = "1m";
  std::string patience = "1m";
  std::uint64_t seed = 1;
  int streams = 4;
};

// What `probe` and `fleet` share.
struct ProbeOptions {
  std::optional<std::string> seconds = {};
  std::optional<std::string> soak = {};
  std::optional<std::string> baseline = {};
};

struct ProbeArguments {
  ProbeOptions options = {};
  std::string device = "0";
  std::optional<std::string> out = {};
  bool json = false;
};

struct FleetArguments {
  std::string hosts_file;
  ProbeOptions options;
  std::string out = "ridgeline-fleet";
  std::size_t parallel = 32;
  std::optional<std::string> timeout;
  std::optional<std::string> price;
  std::optional<std::string> program;
  std::optional<std::string> ssh_config;
  bool accept_new_keys = false;
};

Exit run_probe(const ProbeArguments& arguments, Console& console);
Exit run_fleet(const FleetArguments& arguments, Console& console);

struct ReportArguments {
  std::vector<std::string> files;
  std::string format;  // empty for that of `out`
  std::optional<std::string> out;
  std::string card;
  bool brief = false;
};

struct CompareArguments {
  std::string old_path;
  std::string new_path;
  double threshold = 5;  // percent
};

Exit run_report(const ReportArguments& arguments, Console& console);
Exit run_compare(const CompareArguments& arguments, Console& console);
Exit run_info(const workloads::Catalog& catalog, Console& console);
// Throws InvalidArgument for a name that is no mode's.
harness::BenchSettings bench_settings(const Target& target, std::string_view timing, std::string_view cache);

Exit run_bench(const BenchArguments& arguments, const workloads::Catalog& catalog, Console& console);
Exit run_verify(const VerifyArguments& arguments, const workloads::Catalog& catalog, Console& console);
Exit run_soak(const SoakArguments& arguments, const workloads::Catalog& catalog, Console& console);

// The arguments come without the program's name. A variant_source replaces the variants that `bench` times.
Exit run_command_line(std::vector<std::string> arguments, const workloads::Catalog& catalog, Console& console,
                      harness::VariantSource* variant_source = nullptr);

}  // namespace ridgeline::cli
