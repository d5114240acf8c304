#include "ops/moe/test/process_ranks.h"

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <set>
#include <sstream>
#include <string>

#include "harness/library_search.h"
#include "runtime/text.h"

namespace ridgeline {
namespace {

// Holds a rank, and then the bytes of NCCL's id.
constexpr const char* kInvitation = "RIDGELINE_TEST_RANK";

using UniqueId = std::array<unsigned char, 128>;

void* load_nccl() {
  for (const std::string& path : harness::library_candidates("libnccl.so.2")) {
    if (void* library = dlopen(path.c_str(), RTLD_LAZY)) return library;
  }
  return nullptr;
}

template <class... Arguments>
int call(void* nccl, const char* name, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(nccl, name))(arguments...);
}

void be_rank(void* nccl, int size, const char* invitation, const std::function<void(const ProcessRank&)>& body) {
  constexpr unsigned kPatienceSeconds = 120;
  alarm(kPatienceSeconds);
  prctl(PR_SET_PDEATHSIG, SIGKILL);

  ProcessRank process{.communicator = nullptr, .rank = 0, .size = size};
  UniqueId id{};
  std::istringstream numbers(invitation);
  numbers >> process.rank;
  for (unsigned value = 0; unsigned char& byte : id) {
    numbers >> value;
    byte = static_cast<unsigned char>(value);
  }
  // NCCL lets ranks share a card only if it takes them for different hosts'.
  setenv("NCCL_HOSTID", concat("rank-", process.rank).c_str(), 1);
  ASSERT_EQ(call(nccl, "ncclCommInitRank", &process.communicator, size, id, process.rank), 0);
  body(process);
  EXPECT_EQ(call(nccl, "ncclCommDestroy", process.communicator), 0);
}

pid_t start_rank(int rank, const UniqueId& id) {
  std::string invitation = concat(rank);
  for (const unsigned byte : id) invitation += concat(' ', byte);
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  std::string program = "/proc/self/exe";
  std::string filter = concat("--gtest_filter=", test.test_suite_name(), '.', test.name());
  std::string brief = "--gtest_brief=1";
  const std::array<char*, 4> arguments{program.data(), filter.data(), brief.data(), nullptr};

  setenv(kInvitation, invitation.c_str(), 1);
  pid_t process = -1;
  EXPECT_EQ(posix_spawn(&process, program.c_str(), nullptr, nullptr, arguments.data(), environ), 0);
  unsetenv(kInvitation);
  return process;
}

// A rank that fails leaves the others waiting for it, so they are ended.
void expect_success(std::set<pid_t> running) {
  bool failed = running.erase(-1) > 0;
  while (!running.empty()) {
    usleep(10'000);
    std::erase_if(running, [&](pid_t process) {
      if (failed) kill(process, SIGKILL);
      int status = 0;
      if (waitpid(process, &status, WNOHANG) == 0) return false;
      failed = failed || status != 0;
      return true;
    });
  }
  EXPECT_FALSE(failed) << "a rank failed";
}

}  // namespace

void in_process_ranks(int size, const std::function<void(const ProcessRank&)>& body) {
  void* const nccl = load_nccl();
  if (nccl == nullptr) GTEST_SKIP() << "needs libnccl.so.2";
  if (const char* invitation = std::getenv(kInvitation)) return be_rank(nccl, size, invitation, body);

  // Over loopback, so that nothing listens on the network.
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  setenv("NCCL_NET", "Socket", 1);
  setenv("NCCL_IB_DISABLE", "1", 1);
  setenv("NCCL_MAX_NCHANNELS", "1", 1);  // each takes time to connect
  UniqueId id{};
  ASSERT_EQ(call(nccl, "ncclGetUniqueId", &id), 0);
  std::set<pid_t> ranks;
  for (int rank = 0; rank < size; ++rank) ranks.insert(start_rank(rank, id));
  expect_success(ranks);
}

}  // namespace ridgeline
