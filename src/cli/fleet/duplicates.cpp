
#include <cstdlib>
#include <map>

#include "cli/fleet/ssh.h"
#include "probe/command/processes.h"
#include "report/reading/refusal.h"
#include "report/strings.h"
#include "runtime/collections.h"

namespace ridgeline::cli {
namespace {

// An address, and whatever else can choose the machine behind it.
using Destination = std::pair<std::string, std::string>;

// If ssh printed no settings, the line stands as it is written; the probe's own ssh then says what is amiss.
Destination destination_of(const Host& listed, std::string_view printed) {
  Host host = listed;
  std::string route;
  for (const std::string_view line : report::split(printed, '\n')) {
    const std::string_view name = line.substr(0, line.find(' '));
    const std::string value(report::trimmed(line.substr(name.size())));
    if (name == "user") host.user = value;
    if (name == "hostname") host.name = value;
    if (name == "port") host.port = static_cast<int>(std::strtol(value.c_str(), nullptr, 10));
    if (name == "proxyjump" || name == "proxycommand" || name == "hostkeyalias" || name == "setenv") route += line;
  }
  // A proxy is told the name as it was written by %n, and the user by %r.
  if (report::contains(route, "%n")) route += ' ' + listed.name;
  if (report::contains(route, "%r")) route += ' ' + host.user;
  return {host.address(), route};
}

}  // namespace

void require_distinct(std::span<const Host> hosts, const SshSettings& settings) {
  constexpr JobLimits kLimits{.at_once = 16, .seconds = 10};
  if (hosts.size() < 2) return;
  const auto jobs = transformed(hosts, [&](const Host& host) { return Job{ssh_settings_command(host, settings)}; });
  std::vector<Destination> destinations(hosts.size());
  JobRunner().run(jobs, kLimits, [&](std::size_t i, const JobResult& result) {
    destinations[i] = destination_of(hosts[i], result.exit_code == 0 ? result.out : "");
  });

  std::map<Destination, std::size_t> first_lines;
  for (std::size_t i = 0; i < hosts.size(); ++i) {
    const auto [first, is_new] = first_lines.emplace(destinations[i], hosts[i].line);
    if (is_new) continue;
    report::refuse_line(hosts[i].line, hosts[i].label(), " is ", report::printable(destinations[i].first),
                        ", which is on line ", first->second, " too, and two probes would slow each other");
  }
}

}  // namespace ridgeline::cli
