#include "cli/commands.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <thread>

#include "probe/record/json.h"
#include "probe/records.h"
#include "report/samples.h"
#include "report/temporary_folder.h"

namespace ridgeline::report {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

class ReportCommand : public testing::Test {
 protected:
  std::string path(const std::string& name) const { return folder.path() / name; }

  std::string file(const std::string& text) {
    const std::string name = path(std::to_string(folder.entry_count()) + ".json");
    std::ofstream(name) << text;
    return name;
  }

  int run(const std::vector<std::string>& arguments) {
    std::ostringstream out_stream;
    std::ostringstream err_stream;
    cli::Console console(out_stream, err_stream);
    const cli::Exit exit = cli::run_command_line(arguments, {}, console);
    out = out_stream.str();
    err = err_stream.str();
    return static_cast<int>(exit);
  }

  std::string report(const std::string& text, const std::string& format = "text") {
    EXPECT_EQ(run({"report", file(text), "--format", format}), 0) << err;
    return out;
  }

  TemporaryFolder folder;
  std::string out;
  std::string err;
};

TEST_F(ReportCommand, StatesTheConditionsAndLeadsWithTheMeanAndTheLostCases) {
  EXPECT_THAT(report(kBench),
              ContainsRegex("Card: +NVIDIA H100 80GB HBM3\nTiming: +graph\nCache: +warm\nDate: +2026-01-31T12:00:00Z\n"
                            "Other load: +35% busy.*\n\nSHARED CARD[^\n]*\nspeed-up +over +cases +geomean +lost.*\n"
                            "matmul fp16 +cublaslt +1 +0.500 +1 .*SHARED CARD[^\n]*Lost: 1 case"));
  EXPECT_THAT(report(kRoofline), ContainsRegex("Card: +not recorded"));
}

TEST_F(ReportCommand, WarnsAboveEveryTableOfAThrottledRun) {
  const std::string throttled =
      with(kBench, R"("load_before": {"busy_percent": 35})", R"("throttled": "it ran at 345 MHz")");
  for (const auto& [format, table] : {std::pair{"md", "\n|---"}, {"html", "<table"}}) {
    const std::string text = report(throttled, format);
    std::size_t tables = 0;
    for (std::size_t from = 0, at = 0; (at = text.find(table, from)) != std::string::npos; from = at + 1, ++tables)
      EXPECT_THAT(text.substr(from, at - from), HasSubstr("THROTTLED CARD: it ran at 345 MHz."));
    EXPECT_EQ(tables, 3U) << format;
  }
  EXPECT_THAT(report(report(throttled, "csv")), HasSubstr("THROTTLED CARD"));
  run({"compare", file(kBench), file(throttled)});
  EXPECT_THAT(out, ContainsRegex("Old: SHARED CARD.* New: THROTTLED CARD"));
}

TEST_F(ReportCommand, SaysThatThereWasNoOtherLoadOnlyIfBothReadingsShowIt) {
  const std::string idle = R"({"busy_percent": 0, "processes": 0})";
  const std::string before = with(kBench, R"({"busy_percent": 35})", idle);
  EXPECT_THAT(report(before), HasSubstr("0 processes before, and unknown after"));
  EXPECT_THAT(report(with(before, idle, idle + R"(, "load_after": )" + idle)), ContainsRegex("Other load: +none\n"));
}

TEST_F(ReportCommand, TakesNoRatioAcrossDtypesTimingModesOrCacheStates) {
  for (const auto& [from, to] : {std::pair("fp16", "bf16"), {"graph", "events"}, {"warm", "cold"}}) {
    std::string text = kBench;
    text.replace(text.find(from), std::string_view(from).size(), to);
    EXPECT_THAT(report(text), AllOf(HasSubstr(to), Not(HasSubstr("0.500")), Not(HasSubstr("geomean"))));
  }
  EXPECT_THAT(report("N,Mine [FP16],Mine [FP8],Torch [FP8]\n64,1.5,7.0,3.5\n"),
              ContainsRegex("at\nMine \\[FP8\\] +Torch \\[FP8\\] +1 +2.000 +0 +2.000 +64\n\n"));
}

TEST_F(ReportCommand, PairsRowsThatStandApartAndAveragesOverTheFastestPeer) {
  EXPECT_THAT(report("op,shape,variant,median_us\nadd,1,ridgeline,1\nadd,2,ridgeline,1\n"
                     "add,1,a,2\nadd,2,a,9\nadd,1,b,3\nadd,2,b,8\n"),
              ContainsRegex("add +fastest peer +2 +4.000 +0 +2.000 +1\n"));
}

TEST_F(ReportCommand, NamesABadFileAndReportsTheRest) {
  const std::string bad = file(kRoofline + "16,2");
  EXPECT_EQ(run({"report", bad, path("absent"), file(kBench)}), 2);
  EXPECT_THAT(err, AllOf(HasSubstr(bad + ": line 4: "), HasSubstr("absent: cannot open it")));
  EXPECT_THAT(out, AllOf(HasSubstr("cublaslt"), Not(HasSubstr("roofline"))));
}

TEST_F(ReportCommand, NeverWritesOverAnInput) {
  const std::string input = file(kBench);
  EXPECT_EQ(run({"report", folder.path(), "--out", input}), 2);
  EXPECT_EQ(contents_of(input), kBench);
}

TEST_F(ReportCommand, NeverWritesOverResultsThatAreNotItsInput) {
  for (const std::string& text : {kBench, kProbe, kRoofline, kMarkdown, kTriton, kGpubenchJson, kGpubenchLog, kCutlass,
                                  kLiger, kNvbench, kBench.substr(0, 200), with(kBench, "n\": 1", "n\": 2")}) {
    const std::string first = file(text);
    for (const char* format : {"json", "text", "roofline-csv"}) {
      EXPECT_EQ(run({"report", "--format", format, "--out", first, file(kBench)}), 2);
      EXPECT_THAT(err, AllOf(HasSubstr(first), HasSubstr("it holds results")));
      EXPECT_EQ(contents_of(first), text);
    }
  }
}

TEST_F(ReportCommand, ReplacesAnEarlierReportInAnyFormat) {
  std::ofstream(path("report")) << "to do\n";
  const std::vector<std::string> inputs{file(kBench), file(kProbe), file(kTriton)};
  for (const char* format : {"text", "md", "html", "csv", "json", "gpubench", "text", "roofline-csv", "roofline-csv"}) {
    EXPECT_EQ(run({"report", inputs[0], inputs[1], inputs[2], "--format", format, "--out", path("report")}), 0) << err;
  }
  EXPECT_THAT(contents_of(path("report")), testing::StartsWith("x,flops"));
}

TEST_F(ReportCommand, WaitsForAPipeOnlyIfItIsNamedAndWrittenTo) {
  const std::string pipe = path("pipe.json");
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  file(kBench);
  EXPECT_EQ(run({"report", folder.path()}), 0) << err;
  EXPECT_THAT(out, HasSubstr("cublaslt"));
  EXPECT_EQ(run({"report", pipe}), 2);
  EXPECT_THAT(err, HasSubstr("it is a pipe, and nothing was written to it"));

  std::fstream held(pipe);  // opened both ways, which does not wait for a reader
  held << kRoofline << std::flush;
  const std::jthread closer([&] {
    while (held.rdbuf()->in_avail() > 0) std::this_thread::yield();
    held.close();
  });
  EXPECT_EQ(run({"report", pipe}), 0) << err;
  EXPECT_THAT(out, HasSubstr("Rows: 2 timed"));
}

TEST_F(ReportCommand, ReadsBackItsCsvOfCardsWithTheirVerdicts) {
  std::vector<probe::Record> cards{
      probe::healthy_record("=good"), probe::healthy_record("capped"), {.host = "lost", .stopped = "no route"}};
  cards[1].card.power_limit_w = 100;
  EXPECT_EQ(run({"report", file(probe::to_json(cards)), file(kGpubenchLog), "--format", "csv"}), 0);
  const std::string csv = with(out, "0% busy, 0.0 GB, 0 processes before, and unknown after", "");
  EXPECT_EQ(report(csv, "csv"), with(csv, "\"\"", ""));
  EXPECT_THAT(report(csv),
              AllOf(HasSubstr("Verdicts: 1 bad, 1 not measured, 1 pass"), HasSubstr("capped: the power limit"),
                    HasSubstr("stopped: no route"), HasSubstr("gpubench cards")));
  EXPECT_EQ(run({"compare", file(probe::to_json(cards)), file(csv)}), 0) << err;
  EXPECT_THAT(out, HasSubstr("0 slower, 0 faster, 22 unchanged, 0 vanished"));
}

TEST_F(ReportCommand, ReadsBackItsCsvOfProviders) {
  EXPECT_EQ(run({"report", file(kTriton), file(kBench), "--format", "csv"}), 0);
  EXPECT_THAT(report(out), AllOf(ContainsRegex("128x128x128 +1.50 +3.00\n256x256x256 +8.25 +-\n"),
                                 ContainsRegex("Mine +Torch Native +1 +2.000"), HasSubstr("Rows: 2 timed")));
}

TEST_F(ReportCommand, PutsChartsBesideTheMarkdownAndSaysWhereTheRoofsComeFrom) {
  const auto roofline = [&](std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), {"report", "--out", path("My run.md")});
    EXPECT_EQ(run(arguments), 0) << err;
    EXPECT_THAT(contents_of(path("My run.md")), HasSubstr("![Roofline](my-run-roofline.svg)"));
    return contents_of(path("my-run-roofline.svg"));
  };
  EXPECT_THAT(roofline({file(kBench), file(kGpubenchJson)}),
              AllOf(HasSubstr("table of peak rates"), HasSubstr("fp16 989 TFLOP/s"), HasSubstr("DRAM 3352 GB/s")));
  EXPECT_THAT(roofline({file(kBench), file(kProbe)}),
              AllOf(HasSubstr("s probe"), HasSubstr("fp16 602 TFLOP/s"), HasSubstr("DRAM 2900 GB/s")));
  EXPECT_THAT(roofline({file(kRoofline)}), AllOf(HasSubstr("no roofs"), Not(HasSubstr("DRAM"))));
  EXPECT_THAT(roofline({file(kRoofline), file(kGpubenchLog), "--card", "RTX A4000"}), HasSubstr("DRAM 380 GB/s"));
}

TEST_F(ReportCommand, WritesARooflineFileForEachSweep) {
  EXPECT_EQ(report(kBench, "roofline-csv"), "x,flops,bytes,time_ns\n8,2000000000,4000000,4000\n");
  std::vector<std::string> arguments{"report", file(kBench), file(with(kBench, "fp16", "bf16")),
                                     "--format=roofline-csv"};
  EXPECT_EQ(run(arguments), 2);
  EXPECT_THAT(err, HasSubstr("give --out"));
  arguments.push_back("--out=" + path("r.csv"));
  EXPECT_EQ(run(arguments), 0);
  EXPECT_THAT(contents_of(path("r-matmul-bf16-ridgeline.csv")), HasSubstr(",4000\n"));
  EXPECT_EQ(run({"report", file(kBench), "--format", "gpubench"}), 2);
}

TEST_F(ReportCommand, NamesStayText) {
  const std::string text = with(kBench, "cublaslt", R"(=1;@a|[b](c)<i>\u001b[2J\n\u202e)");
  EXPECT_THAT(report(text), HasSubstr("=1;@a|[b](c)<i>\uFFFD[2J \uFFFD"));
  EXPECT_THAT(report(text, "csv"), HasSubstr(",\"'=1;'@a|"));
  EXPECT_THAT(report(text, "md"), HasSubstr(R"(=1;\@a\|\[b\](c)&lt;i\>)"));
  for (const char* format : {"md", "html"}) EXPECT_THAT(report(text, format), Not(HasSubstr("<i>")));
}

TEST_F(ReportCommand, GivesProbesAVerdictAndGpubenchCardsNone) {
  EXPECT_THAT(report(kProbe), ContainsRegex("Verdict: not measured; not run.*fp16 +8192 +602 +TFLOP/s[ -]+1400"));
  EXPECT_EQ(run({"report", file(kProbe), file(kProbe)}), 0);
  EXPECT_THAT(out, HasSubstr("Verdicts: 0 bad, 2 not measured, 0 pass"));
  EXPECT_THAT(report(kGpubenchJson), ContainsRegex("no verdict.*RTX A4000 +rack +49%\n"));
}

TEST_F(ReportCommand, FlagsRunsOfPointsOffTheTrendButNotItsKnee) {
  std::string text = "x,flops,bytes,time_ns\n";
  for (int x = 1; x <= 24; ++x) {
    const int slowdown = x <= 4 || x == 21 ? 3 : 1;
    text += joined({exact(x), exact(1e6 * x), "1000", exact(1000 * std::max(x, 12) * slowdown)}, ",") + '\n';
  }
  EXPECT_THAT(report(text),
              ContainsRegex("Off trend: 5 points\n[^\n]*\n(roofline +([1-4]|21) [^\n]*3.0x above the trend\n){5}"));
}

using CompareCommand = ReportCommand;

std::string ours_taking(const std::string& time) { return with(kBench, "\"median_us\": 4", "\"median_us\": " + time); }

TEST_F(CompareCommand, FailsOnlyBeyondBothTheThresholdAndTheNoise) {
  const std::string old = file(kBench);
  EXPECT_EQ(run({"compare", old, file(ours_taking("4.2"))}), 0);
  EXPECT_THAT(out, HasSubstr("0 slower, 0 faster, 2 unchanged"));
  EXPECT_EQ(run({"compare", old, file(ours_taking("4.4"))}), 1);
  EXPECT_THAT(out, ContainsRegex("Slower\n.*8x8x8, graph, warm +ridgeline +4.00 us +4.40 us +\\+10.0% +2.0%"));
  EXPECT_EQ(run({"compare", old, file(ours_taking("4.4")), "--threshold", "11"}), 0);
  EXPECT_EQ(run({"compare", old, file(with(ours_taking("4.4"), "0.01", "0.2"))}), 0);
  EXPECT_EQ(run({"compare", old, file(ours_taking("2"))}), 0);
  EXPECT_THAT(out, ContainsRegex("Faster\n.*-50.0%"));
}

TEST_F(CompareCommand, CountsWhatVanishedOrWentWrongButNotAPeer) {
  const std::string old = file(kBench);
  EXPECT_EQ(
      run({"compare", old, file(with(kBench, R"(ridgeline", "status": "ok)", R"(ridgeline", "status": "wrong)"))}), 1);
  EXPECT_THAT(out, HasSubstr("1 wrong"));
  EXPECT_EQ(run({"compare", old, file(with(kBench, "\"ridgeline\"", "\"other\""))}), 1);
  EXPECT_THAT(out, ContainsRegex("Vanished\n.*ridgeline +absent"));
  EXPECT_EQ(run({"compare", old, file(with(kBench, "\"median_us\": 2", "\"median_us\": 3"))}), 0);
  EXPECT_THAT(out, ContainsRegex("Slower\n.*cublaslt \\(peer\\)"));
}

TEST_F(CompareCommand, CountsTheUsersOwnKernelBesideOurs) {
  const std::string old = with(kBench, "cublaslt", "mine");
  for (const std::string& now : {with(old, "\"median_us\": 2", "\"median_us\": 20"),
                                 with(old, R"(mine", "status": "ok)", R"(mine", "status": "wrong)"),
                                 with(old, R"(mine", "status": "ok)", R"(mine", "status": "skipped)")}) {
    EXPECT_EQ(run({"compare", file(old), file(now)}), 1) << out;
    const auto as_peer = [&](const std::string& text) {
      return file(with(text, "\"utc\"", R"("peers": {"mine": "1"}, "utc")"));
    };
    EXPECT_EQ(run({"compare", as_peer(old), as_peer(now)}), 0) << out;
  }
}

TEST_F(CompareCommand, TakesALowerRateOfACardAsSlower) {
  EXPECT_EQ(run({"compare", file(kProbe), file(with(kProbe, "2900", "1450"))}), 1);
  EXPECT_THAT(out, ContainsRegex("dram +2900 GB/s +1450 GB/s +\\+100.0%"));
}

TEST_F(CompareCommand, MatchesAFleetsCardsByHost) {
  const std::string slow = with(with(kProbe, "pod", "slow"), "2900", "1450");
  for (const char* side : {"old", "new"}) std::filesystem::create_directory(path(side));
  std::ofstream(path("old/a.json")) << kProbe;
  std::ofstream(path("old/b.json")) << slow;
  std::ofstream(path("new/a.json")) << slow;
  EXPECT_EQ(run({"compare", path("old"), path("new")}), 1);
  EXPECT_THAT(out, ContainsRegex("0 slower, 0 faster, 2 unchanged, 2 vanished.* on pod #0 +dram +absent"));
}

TEST_F(CompareCommand, RefusesWhatCannotBeCompared) {
  EXPECT_EQ(run({"compare", file(kBench), file(with(kBench, "graph", "events"))}), 2);
  EXPECT_THAT(err, HasSubstr("no case in common"));
  EXPECT_EQ(run({"compare", file(kTriton), file(kTriton)}), 2);
  EXPECT_EQ(run({"compare", file(kBench), file(kBench), "--threshold", "nan"}), 2);
}

}  // namespace
}  // namespace ridgeline::report
