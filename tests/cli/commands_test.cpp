#include "cli/commands.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>
#include <sstream>

#include "cli/toy_catalog.h"
#include "report/temporary_folder.h"
#include "ridgeline/error.h"
#include "support/gpu.h"

namespace ridgeline::cli {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;
using workloads::double_elements;
using workloads::element;
using Arguments = std::vector<std::string>;

struct Outcome {
  int code;
  std::string out;
  std::string err;
};

Outcome run(const Arguments& arguments, const workloads::Catalog& catalog = workloads::standard_catalog(),
            int columns = 0) {
  std::ostringstream out;
  std::ostringstream err;
  Console console(out, err, columns);
  const Exit exit = run_command_line(arguments, catalog, console);
  return {static_cast<int>(exit), out.str(), err.str()};
}

Outcome run_toy(Arguments arguments, const ToyCatalog::Kernels& kernels, int columns = 0) {
  arguments.insert(arguments.end(), {"--backend", "cpu", "--quick"});
  return run(arguments, ToyCatalog(kernels).get(), columns);
}

void wrong_in_row_three(const Context& context, const TensorView& out, const TensorView& x) {
  double_elements(context, out, x);
  if (out.shape()[0] > 3) element(out, 3, 1) = 77;
}

void write_into_padding(const Context& context, const TensorView& out, const TensorView& x) {
  double_elements(context, out, x);
  element(out, 0, out.shape()[1]) = 0;
}

void refuse(const Context& /*context*/, const TensorView& /*out*/, const TensorView& /*x*/) {
  throw Unsupported("it takes nothing");
}

TEST(Verify, FailsOnADeliberatelyWrongKernelAndSaysWhere) {
  const Outcome outcome =
      run_toy({"verify"}, {{"right", double_elements}, {"wrong", wrong_in_row_three}, {"stray", write_into_padding}});
  EXPECT_EQ(outcome.code, 1);
  EXPECT_THAT(outcome.out, HasSubstr("FAILED double wrong on larger\n  out row 3, column 1: got 77, expected "));
  EXPECT_THAT(outcome.out, HasSubstr("FAILED double stray on small\n  a guard byte of out was overwritten, 12 bytes"));
  EXPECT_THAT(outcome.out, ContainsRegex("right +2 +ok\ndouble +wrong +2 +FAILED 1\ndouble +stray +2 +FAILED 2\n"));
}

TEST(Verify, FailsOnAKernelThatNoCaseRan) {
  const ToyCatalog::Kernels kernels{{"right", double_elements}, {"idle", refuse}};
  const Outcome outcome = run_toy({"verify"}, kernels);
  EXPECT_EQ(outcome.code, 1);
  EXPECT_THAT(outcome.out, ContainsRegex("idle +0 +FAILED: no case ran it"));
  EXPECT_EQ(run_toy({"verify", "--kernel", "right"}, kernels).code, 0);
}

TEST(Verify, NamesTheTrialInWhichTheCardFailed) {
  const Outcome outcome = run_toy({"verify"}, {{"wild", [](auto&&...) { throw DeviceError("an illegal access"); }}});
  EXPECT_EQ(outcome.code, 1);
  EXPECT_THAT(outcome.out, HasSubstr("FAILED double wild on small\n  an illegal access"));
}

TEST(Verify, PassesEveryCpuKernel) {
  const Outcome outcome = run({"verify", "--backend", "cpu"});
  EXPECT_EQ(outcome.code, 0) << outcome.out << outcome.err;
}

TEST(Bench, TimesAndRecordsACase) {
  const TemporaryFolder folder;
  const Outcome outcome = run({"bench", "--shape", "16x24x8", "matmul_train", "--dtype", "bf16", "--backend", "cpu",
                               "--out", folder.path() / "out.json"});
  EXPECT_EQ(outcome.code, 0);
  EXPECT_EQ(outcome.err, "");
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("cpu back end"), ContainsRegex("16x24x8 +ridgeline +[0-9]")));
  EXPECT_THAT(contents_of(folder.path() / "out.json"),
              AllOf(HasSubstr(R"("op":"matmul_train","shape":[16,24,8],"dtype":"bf16")"), HasSubstr(R"("status":"ok")"),
                    HasSubstr(R"("complete":true)")));
}

TEST(GpuBench, CanLeaveThePeersOut) {
  RIDGELINE_SKIP_WITHOUT_GPU();
  EXPECT_THAT(run({"bench", "add", "--shape", "4096"}).out, HasSubstr("copy"));
  EXPECT_THAT(run({"bench", "add", "--shape", "4096", "--no-peers"}).out,
              AllOf(HasSubstr("ridgeline"), Not(HasSubstr("copy"))));
  EXPECT_THAT(run({"bench", "add", "--shape", "4096", "--peer", "cublaslt"}).out, Not(HasSubstr("copy")));
}

TEST(Bench, LeavesOutOfASuiteWhatOnlyPythonCanRun) {
  const Outcome outcome = run({"bench", "train-ops", "--backend", "cpu", "--quick"});
  EXPECT_EQ(outcome.code, 0);
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("64x64x32x16x4"), Not(HasSubstr("moe_train"))));
  EXPECT_THAT(run({"bench", "moe_train", "--backend", "cpu"}).out, HasSubstr("python -m ridgeline.bench"));
}

TEST(Bench, MarksAWrongVariantAndDoesNotTimeIt) {
  const Outcome outcome = run_toy({"bench", "--all-kernels"},
                                  {{"right", double_elements}, {"wrong", wrong_in_row_three}, {"idle", refuse}});
  EXPECT_EQ(outcome.code, 1);
  EXPECT_THAT(outcome.out, ContainsRegex("ridgeline:wrong +- .*WRONG: out row 3"));
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("5 timed"), Not(HasSubstr("idle"))));
}

TEST(Bench, DoesNotCallACaseThatItSkippedFine) {
  const Outcome outcome = run_toy({"bench"}, {{"idle", refuse}});
  EXPECT_EQ(outcome.code, 3);
  EXPECT_THAT(outcome.out, HasSubstr("skipped: it takes nothing"));
}

TEST(Bench, ShowsProgressOnATerminal) {
  EXPECT_THAT(run_toy({"bench"}, {{"right", double_elements}}, 80).err, HasSubstr("[2/2] double 4x5 fp32"));
}

// Benchmarks two cases, and meets trouble in the second.
Outcome bench_until(const std::function<void()>& trouble, const std::filesystem::path& out) {
  const auto kernel = [&](const Context& context, const TensorView& result, const TensorView& x) {
    if (x.shape()[0] == 4) trouble();
    double_elements(context, result, x);
  };
  return run_toy({"bench", "--out", out}, {{"kernel", kernel}});
}

const auto kOnlyTheFirstCase = AllOf(HasSubstr("[2,3]"), Not(HasSubstr("[4,5]")), HasSubstr(R"("complete":false)"));

TEST(Bench, KeepsTheFinishedRowsWhenTheCardFails) {
  const TemporaryFolder folder;
  const Outcome outcome = bench_until([] { throw DeviceError("it fell off the bus"); }, folder.path() / "out.json");
  EXPECT_EQ(outcome.code, 3);
  EXPECT_THAT(outcome.err, HasSubstr("double 4x5 fp32: it fell off the bus"));
  EXPECT_THAT(contents_of(folder.path() / "out.json"), kOnlyTheFirstCase);
}

TEST(BenchDeathTest, KeepsTheFinishedRowsOnCtrlCEvenDuringAHang) {
  const TemporaryFolder folder;
  const auto interrupt = [&] {
    std::signal(SIGINT, SIG_DFL);  // a shell's background jobs ignore it
    const auto hang = [] {
      std::raise(SIGINT);
      sleep(60);
    };
    bench_until(hang, folder.path() / "out.json");
  };
  EXPECT_EXIT(interrupt(), testing::KilledBySignal(SIGINT), "");
  EXPECT_THAT(contents_of(folder.path() / "out.json"), kOnlyTheFirstCase);
}

TEST(CommandLine, RefusesBadInputByNameBeforeDoingAnything) {
  const TemporaryFolder folder;
  const std::string out = folder.path() / "out.json";
  const std::vector<std::pair<Arguments, std::string>> mistakes{
      {{}, "give a command"},
      {{"bnech"}, "no command 'bnech'; choose from info, bench, verify"},
      {{"bench", "--shap", "8x8x8"}, "--shap"},
      {{"bench", "matmull", "--out", out}, "no suite or op 'matmull'"},
      {{"bench", "--timing", "fast"}, "graph,events"},
      {{"bench", "--backend", "sm91"}, "no back end 'sm91'; choose from auto, sm90, sm80, cpu"},
      {{"bench", "--device", "first"}, "--device"},
      {{"bench", "--device", "-1"}, "--device"},
      {{"bench", "--device", "0", "--backend", "cpu"}, "cannot go with --backend cpu"},
      {{"bench", "matmul", "--shape", "9999999x9999999x9", "--out", out},
       "9999999x9999999x9 fp16 is too large: it needs"},
      {{"bench", "matmul", "--shape", "9999999999x9999999999x9", "--out", out}, "overflows"},
      {{"bench", "--out", folder.path() / "absent/out.json"}, "its folder does not exist"},
      {{"bench", "--out", ""}, "cannot write"},
      {{"verify", "matmal"}, "no op 'matmal'; choose from matmul"},
      {{"verify", "--backend", "cpu", "--kernel", "gpu"}, "kernel 'gpu'; choose from cpu"}};
  for (const auto& [arguments, message] : mistakes) {
    EXPECT_THAT(run(arguments), testing::FieldsAre(2, "", HasSubstr(message)));
  }
  EXPECT_EQ(folder.entry_count(), 0);
}

TEST(CommandLine, DoesNotCallLostOutputFine) {
  std::ostream broken(nullptr);
  std::ostringstream err;
  Console console(broken, err);
  EXPECT_EQ(run_command_line({"info"}, workloads::standard_catalog(), console), Exit::could_not_measure);
  EXPECT_THAT(err.str(), HasSubstr("cannot write to standard output"));
}

TEST(CommandLine, ListsAndInforms) {
  EXPECT_THAT(run({"bench", "--list"}).out, AllOf(HasSubstr("matmul-awkward"), ContainsRegex("matmul_train +MxNxK")));
  EXPECT_THAT(run({"bench", "--list", "matmul"}).out, ContainsRegex("matmul +matmul_train +127x255x65 +bf16"));
  EXPECT_THAT(run({"info"}).out, ContainsRegex("matmul: fp16.*\n +cpu +cpu +cpu\n"));
  EXPECT_THAT(run({"bench", "--help"}), testing::FieldsAre(0, HasSubstr("--all-kernels"), ""));
}

TEST(CommandLine, WithoutAGpuFallsBackOnlyIfNoneWasAskedFor) {
  if (cuda_device_count() > 0) GTEST_SKIP() << "there is a GPU";
  EXPECT_THAT(run({"verify", "--quick"}), testing::FieldsAre(0, HasSubstr("as there is no GPU"), ""));
  EXPECT_THAT(run({"bench", "--backend", "sm90"}), testing::FieldsAre(3, "", HasSubstr("cuda:0 is not available")));
  EXPECT_THAT(run({"verify", "--device", "0"}), testing::FieldsAre(3, "", HasSubstr("cuda:0 is not available")));
}

using GpuVerify = GpuTest;

TEST_F(GpuVerify, PassesEveryKernelOnTheQuickCases) {
  const Outcome outcome = run({"verify", "--quick"});
  EXPECT_EQ(outcome.code, 0) << outcome.out << outcome.err;
}

}  // namespace
}  // namespace ridgeline::cli
