#include "cli/fleet/hosts.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "cli/fleet/ssh.h"
#include "report/reading/text_file.h"
#include "ridgeline/error.h"
#include "support/errors.h"

namespace ridgeline::cli {
namespace {

using testing::ElementsAre;

TEST(Hosts, AreReadAsPeopleWriteAndPasteThem) {
  const std::vector<std::pair<std::string, Host>> lines{
      {"pod", {"pod"}},
      {"  root@pod.example:2222  # the cheap one", {"pod.example", "root", 2222}},
      {"ssh://me@pod:22", {"pod", "me", 22}},
      {"2001:db8::1", {"2001:db8::1"}},
      {"me@[2001:db8::1]:23", {"2001:db8::1", "me", 23}},
      {"ssh root@192.0.2.1 -p 40022 -i ~/.ssh/id_ed25519", {"192.0.2.1", "root", 40022, "~/.ssh/id_ed25519"}},
      {"$ ssh -p 1234 root@192.0.2.1 -L 8080:localhost:8080", {"192.0.2.1", "root", 1234}},
      {"ssh\xC2\xA0-tAp22 -l me -i 'my key.pem' -o StrictHostKeyChecking=no pod", {"pod", "me", 22, "my key.pem"}},
      {"pod price=$2.49", {.name = "pod", .price_per_hour = 2.49}}};
  for (auto [line, host] : lines) {
    host.line = 3;
    EXPECT_THAT(hosts_in(report::decoded("# mine\n\n" + line)), ElementsAre(host)) << line;
  }
}

TEST(Hosts, ThatAreNotUnderstoodAreRefusedByLine) {
  const std::vector<std::pair<std::string, std::string>> mistakes{
      {"pod;true", "is not a host"},
      {"$(true)", "is not a host"},
      {"me@-pod", "is not a host"},
      {"`true`@pod", "is not a user"},
      {"ssh -l -v pod", "is not a user"},
      {"ssh -i $HOME/key pod", "is not a key's file"},
      {"-oProxyCommand=true pod", "put it in your ssh config"},
      {"ssh -J gate pod", "put it in your ssh config"},
      {"ssh -F config pod", "put it in your ssh config"},
      {"ssh pod nvidia-smi", "no command"},
      {"pod:70000", "is not a port"},
      {"pod:22 -p 23", "more than one port"},
      {"ssh pod -p", "needs a value"},
      {"ssh", "names no host"},
      {"'pod", "quote"},
      {"pod price=2,49", "is not a price"}};
  for (const auto& [line, message] : mistakes) {
    const auto read = [text = "first\n" + line] { hosts_in(text); };
    EXPECT_THAT(read, fails_with<InvalidArgument>("line 2: ")) << line;
    EXPECT_THAT(read, fails_with<InvalidArgument>(message)) << line;
  }
  EXPECT_THAT([] { hosts_in("# none\n"); }, fails_with<InvalidArgument>("names no host"));
}

TEST(Hosts, HaveOneAddressHoweverTheyAreSpelt) {
  const auto address = [](const char* line) { return hosts_in(line).front().address(); };
  for (const char* line : {"Pod.Example", "pod.example.", "root@pod.example:22", "ssh -p 22 pod.example"}) {
    EXPECT_EQ(address(line), address("pod.example")) << line;
  }
  EXPECT_EQ(address("[2001:DB8:0::01]:22"), address("2001:db8::1"));
  EXPECT_EQ(address("192.0.513"), address("192.0.2.1"));
  EXPECT_NE(address("pod.example:23"), address("pod.example"));
}

TEST(Hosts, ReachSshOnlyAsValues) {
  const std::vector<std::string> words = ssh_command({"pod", "me", 22, "key"}, {.timeout_seconds = 60}, {"probe"});
  EXPECT_THAT(std::vector(words.end() - 9, words.end() - 1),
              ElementsAre("-l", "me", "-p", "22", "-i", "key", "--", "pod"));
  EXPECT_EQ(words.back(), ssh_command({"other"}, {.timeout_seconds = 60}, {"probe"}).back());
  EXPECT_THAT(words, testing::Not(testing::Contains(testing::HasSubstr("StrictHostKeyChecking"))));
}

RC_GTEST_PROP(Hosts, NeverHoldWhatAShellActsOn, ()) {
  const std::vector<std::string> pieces{"ssh ", "pod", " ", "@", ":", "22", "-", "-l", "-i",
                                        "'",    "\"",  "[", "]", ";", "$",  "%", "\\"};
  for (int attempt = 0; attempt < 50; ++attempt) {
    std::string line;
    for (const std::string& piece :
         *rc::gen::resize(6, rc::gen::container<std::vector<std::string>>(rc::gen::elementOf(pieces))))
      line += piece;
    std::vector<Host> hosts;
    try {
      hosts = hosts_in(line);
    } catch (const InvalidArgument&) {
      continue;
    }
    for (const std::string& value : {hosts[0].name, hosts[0].user}) {
      RC_ASSERT(!value.starts_with('-') && value.find_first_of(" '\"[];$%\\") == std::string::npos);
    }
  }
}

}  // namespace
}  // namespace ridgeline::cli
