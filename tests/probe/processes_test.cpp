#include "probe/command/processes.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace ridgeline::cli {
namespace {

using testing::HasSubstr;

Job shell(const char* script) { return {{"sh", "-c", script}}; }

std::vector<JobResult> run(const std::vector<Job>& jobs, const JobLimits& limits = {2, 600}) {
  std::vector<JobResult> results(jobs.size());
  JobRunner().run(jobs, limits, [&](std::size_t i, const JobResult& result) { results[i] = result; });
  return results;
}

TEST(Jobs, GiveTheirWholeOutputAndHowTheyEnded) {
  const auto results = run({shell("head -c 3000000 /dev/zero; echo oh >&2; exit 5"),
                            shell("kill -KILL $$"),
                            {{"ridgeline-no-such-program"}},
                            {{"echo", "$HOME; true"}}});
  EXPECT_EQ(results[0].out.size(), 3'000'000);
  EXPECT_EQ(results[0].err, "oh\n");
  EXPECT_EQ(results[0].exit_code, 5);
  EXPECT_THAT(results[1].trouble, HasSubstr("crashed"));
  EXPECT_THAT(results[2].err, HasSubstr("cannot run ridgeline-no-such-program"));
  EXPECT_EQ(results[3].out, "$HOME; true\n");
}

TEST(Jobs, AreEndedAtTheirLimits) {
  EXPECT_EQ(run({shell("sleep 600")}, {1, 0.05})[0].trouble, "timed out after 0.05 s");
  EXPECT_EQ(run({{{"yes"}}}, {1, 600, 1000})[0].trouble, "printed more than 1000 bytes");
}

}  // namespace
}  // namespace ridgeline::cli
