#include "cli/fleet/ssh.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "report/strings.h"
#include "runtime/text.h"

namespace ridgeline::cli {
namespace {

// It is one line without ' or !, so that any login shell hands it to sh unchanged. It takes the first folder from which
// programs may run. A login without a terminal leaves conda off PATH, where the probe looks for cuBLASLt.
constexpr std::string_view kReceive =
    R"(for base in "${TMPDIR:-/tmp}" "$HOME" /var/tmp /dev/shm; do )"
    R"(dir=$(mktemp -d "$base/ridgeline-XXXXXX") || continue; )"
    R"(touch "$dir/ridgeline" && chmod +x "$dir/ridgeline" && test -x "$dir/ridgeline" && break; )"
    R"(rm -r "$dir"; dir=; done; )"
    R"(test -n "$dir" || { echo "no folder takes a program" >&2; exit 3; }; )"
    R"(trap "rm -r \"\$dir\"" EXIT; trap "exit 3" HUP INT PIPE TERM; )"
    R"(cat >"$dir/ridgeline" && PATH="$PATH:/opt/conda/bin" )";

// A config that is written for logging in to one's own machines must not apply to a stranger's.
constexpr std::array kOverrides{// Nothing of this machine is opened to the host. No connection stays behind.
                                "ForwardAgent=no", "ForwardX11=no", "ClearAllForwardings=yes", "Tunnel=no",
                                "GSSAPIDelegateCredentials=no", "ControlMaster=no",
                                // Nothing prompts, and nothing runs but the probe, which arrives on standard input.
                                "BatchMode=yes", "PermitLocalCommand=no", "RemoteCommand=none", "StdinNull=no",
                                "SessionType=default", "ForkAfterAuthentication=no", "ServerAliveInterval=30"};

// Three are new in OpenSSH 8.7. ssh keeps only the first such list, so this one must cover the user's config too.
constexpr std::string_view kIgnoreUnknown = "IgnoreUnknown=*";

std::vector<std::string> ssh_to(const Host& host, const SshSettings& settings, const char* mode) {
  constexpr double kLongestConnect = 30;
  std::vector<std::string> words{"ssh", mode};
  const auto add = [&](const char* option, const std::string& value) { words.insert(words.end(), {option, value}); };
  if (settings.config) add("-F", *settings.config);
  add("-o", std::string(kIgnoreUnknown));
  for (const char* setting : kOverrides) add("-o", setting);
  add("-o", concat("ConnectTimeout=", std::ceil(std::min(kLongestConnect, settings.timeout_seconds))));
  if (settings.accept_new_keys) add("-o", "StrictHostKeyChecking=accept-new");
  if (!host.user.empty()) add("-l", host.user);
  if (host.port) add("-p", concat(*host.port));
  if (!host.identity.empty()) add("-i", host.identity);
  add("--", host.name);
  return words;
}

}  // namespace

std::vector<std::string> ssh_settings_command(const Host& host, const SshSettings& settings) {
  return ssh_to(host, settings, "-G");
}

std::vector<std::string> ssh_command(const Host& host, const SshSettings& settings,
                                     const std::vector<std::string>& arguments) {
  std::vector<std::string> words = ssh_to(host, settings, "-T");
  // The host ends the probe a little sooner, so that what it has measured comes back, and nothing is left running.
  words.push_back(concat("sh -c '", kReceive, "timeout -k 10 ", 0.9 * settings.timeout_seconds, R"( "$dir/ridgeline" )",
                         report::joined(arguments, " "), "'"));
  return words;
}

}  // namespace ridgeline::cli
