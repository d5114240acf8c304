#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cli/fleet/hosts.h"

namespace ridgeline::cli {

struct SshSettings {
  std::optional<std::string> config = {};  // in place of the user's
  bool accept_new_keys = false;
  double timeout_seconds = 0;
};

// An ssh that only prints the settings with which it would reach the host.
std::vector<std::string> ssh_settings_command(const Host& host, const SshSettings& settings);

// One ssh that takes a program on its standard input, runs it on the host and removes it. The arguments are plain
// words, which a shell leaves as they are.
std::vector<std::string> ssh_command(const Host& host, const SshSettings& settings,
                                     const std::vector<std::string>& arguments);

// Throws InvalidArgument, naming both lines, if two hosts lead to one place once the user's ssh config is applied.
// No host is contacted.
void require_distinct(std::span<const Host> hosts, const SshSettings& settings);

}  // namespace ridgeline::cli
