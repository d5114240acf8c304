#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <sstream>

#include "probe/command/machine.h"
#include "probe/fake_hardware.h"
#include "probe/fake_nvml.h"
#include "probe/record/json.h"
#include "report/importers/import.h"
#include "report/temporary_folder.h"
#include "ridgeline/error.h"
#include "support/errors.h"

namespace ridgeline::cli {
namespace {

using probe::Record;
using probe::Task;
using testing::HasSubstr;
using Kind = probe::Test;

class ProbeCommand : public testing::Test {
 protected:
  ProbeCommand() {
    nvml.cards[""];
    for (int i = 0; i < std::ssize(cards); ++i) {
      cards.at(i).identity.index = i;
      cards.at(i).identity.uuid = "GPU-" + std::to_string(i);
    }
  }

  Exit run(const ProbeArguments& arguments = {}) {
    out.str("");
    Console console(out, err);
    return run_probe(arguments, machine, console);
  }

  std::string path(const std::string& name) const { return folder.path() / name; }

  std::string save(const std::string& name, const Record& record) const {
    std::ofstream(path(name)) << probe::to_json({&record, 1});
    return path(name);
  }

  std::vector<Record> load(const std::string& name) const {
    return report::import_bytes(contents_of(path(name)), name).probes;
  }

  // Each card's process runs the script, with the folder as $0 and the card's number as $4.
  void use_processes(const std::string& script) {
    machine.card_count = 3;
    machine.program = {"sh", "-c", script, folder.path()};
    for (const probe::FakeCard& card : cards) {
      Record record = probe::healthy_record();
      record.card = card.identity;
      save(std::to_string(card.identity.index), record);
    }
  }

  TemporaryFolder folder;
  std::array<probe::FakeCard, 3> cards;
  harness::nvml::Fake nvml;
  Machine machine{.name = "a/pod",
                  .card_count = 1,
                  .card = [this](int index) { return std::make_unique<probe::FakeHardware>(cards.at(index)); },
                  .nvml = nvml.library()};
  std::ostringstream out;
  std::ostringstream err;
};

TEST_F(ProbeCommand, ExitsByItsVerdict) {
  EXPECT_EQ(run(), Exit::fine);
  EXPECT_THAT(out.str(), HasSubstr("Verdict: pass"));
  cards[0].is_wrong = [](const Task&, double) { return true; };
  EXPECT_EQ(run(), Exit::check_failed);
  cards[0].on_open = [] { throw DeviceError("no context"); };
  EXPECT_EQ(run(), Exit::could_not_measure);
  EXPECT_THAT(out.str(), HasSubstr("Verdict: not measured\n  stopped: no context"));
}

TEST_F(ProbeCommand, JudgesSpeedWithoutNvml) {
  machine.nvml = [](const char*) -> void* { throw Unsupported("no NVML"); };
  EXPECT_EQ(run(), Exit::fine);
  EXPECT_THAT(out.str(), HasSubstr("telemetry (no NVML)"));
  cards[0].speed = [](const Task&, double) { return 0.5; };
  EXPECT_EQ(run(), Exit::check_failed);
}

TEST_F(ProbeCommand, SaysThatThereIsNoGpuAndWritesNothing) {
  machine.card_count = 0;
  EXPECT_THAT([&] { run({.device = "all", .out = path("out.json")}); }, fails_with<DeviceError>("there is no GPU"));
  EXPECT_THAT([&] { run({.out = path("cards/")}); }, fails_with<DeviceError>("there is no GPU"));
  EXPECT_THAT([&] { run({.out = path("none/out.json")}); }, fails_with<InvalidArgument>("cannot write"));
  EXPECT_EQ(folder.entry_count(), 0);
}

TEST_F(ProbeCommand, TakesAnUnknownModelsReferenceFromABaseline) {
  cards[0].identity.name = "NVIDIA A0";
  EXPECT_EQ(run({.out = path("good.json")}), Exit::could_not_measure);
  EXPECT_THAT(out.str(), HasSubstr("no reference"));
  const ProbeArguments judged{.options = {.baseline = path("good.json")}};
  EXPECT_EQ(run(judged), Exit::fine);
  cards[0].speed = [](const Task&, double) { return 0.8; };
  EXPECT_EQ(run(judged), Exit::check_failed);
}

TEST_F(ProbeCommand, FindsItsModelInGpubenchsSpelling) {
  cards[0].identity.name = "NVIDIA GeForce RTX 9990";
  std::ofstream(path("rates.json"))
      << R"({"cards": [{"id": "rtx-9990", "best": {"bf16": {"value": 244.08, "unit": "TFLOPS"}}}]})";
  EXPECT_EQ(run({.options = {.baseline = path("rates.json")}}), Exit::check_failed);
  EXPECT_THAT(out.str(), HasSubstr("slow: bf16 50% of a healthy card"));
}

TEST_F(ProbeCommand, RefusesBadInputBeforeItTouchesTheCard) {
  cards[0].on_open = [] { ADD_FAILURE(); };
  Record capped = probe::healthy_record();
  capped.card.power_limit_w = 100;
  Record other = probe::healthy_record();
  other.card.name = "NVIDIA A0";
  const std::vector<std::pair<ProbeArguments, std::string>> mistakes{
      {{.device = "1"}, "there is no card 1"},
      {{.device = "-1"}, "--device takes"},
      {{.device = "0,1"}, "--device takes"},
      {{.options = {.seconds = "0"}}, "--seconds must be from 0.1"},
      {{.options = {.seconds = "nan"}}, "--seconds must be from 0.1"},
      {{.options = {.soak = "10 weeks"}}, "--soak takes a time"},
      {{.options = {.soak = "25h"}}, "--soak must be"},
      {{.options = {.baseline = path("none.json")}}, "none.json"},
      {{.options = {.baseline = save("capped.json", capped)}}, "not healthy: capped"},
      {{.options = {.baseline = save("other.json", other)}}, "holds no healthy NVIDIA A40"},
      {{.options = {.baseline = save("good.json", probe::healthy_record())}, .out = path("good.json")},
       "it is the --baseline"},
      {{.out = path("none/out.json")}, "its folder does not exist"}};
  for (const auto& mistake : mistakes)
    EXPECT_THAT([&] { run(mistake.first); }, fails_with<InvalidArgument>(mistake.second));
}

TEST_F(ProbeCommand, NamesFilesInAFolderByHostAndUuid) {
  run({.options = {.soak = "0.5m"}, .out = path("cards/"), .json = true});
  EXPECT_EQ(contents_of(path("cards/probe-a_pod-GPU-0.json")), out.str());
  EXPECT_NEAR(*load("cards/probe-a_pod-GPU-0.json")[0].soak.at(3).seconds, 7.5, 0.1);
}

TEST_F(ProbeCommand, LoadsAllCardsTogetherAndThenCopiesRoundThem) {
  // None ends until all have begun.
  use_processes(
      R"(cd "$0"; touch "began$4"; until [ -e began0 -a -e began1 -a -e began2 ]; do sleep 0.01; done; cat "$4")");
  EXPECT_EQ(run({.device = "all", .out = path("all.json")}), Exit::fine);
  const std::vector<Record> records = load("all.json");
  ASSERT_EQ(records.size(), 3);
  EXPECT_EQ(records[0].best(Kind::card_to_card)->detail, "to card 1");
  EXPECT_EQ(records[2].best(Kind::card_to_card)->detail, "to card 0");
}

TEST_F(ProbeCommand, GoesOnPastADeadCard) {
  use_processes(R"([ "$4" != 1 ] || kill -KILL $$; cat "$0/$4")");
  EXPECT_EQ(run({.device = "all", .out = path("all.json")}), Exit::could_not_measure);
  EXPECT_THAT(out.str(), HasSubstr("Cards: 2 pass, 0 bad, 1 not measured."));
  const std::vector<Record> records = load("all.json");
  EXPECT_EQ(records.at(1).card.uuid, "GPU-1");
  EXPECT_THAT(records.at(1).stopped, HasSubstr("crashed"));
  EXPECT_EQ(records.at(0).best(Kind::card_to_card)->detail, "to card 2");
}

using ProbeDeathTest = ProbeCommand;

TEST_F(ProbeDeathTest, KeepsWhatItHasWhenEndedDuringAHang) {
  cards[0].on_prepare = [](const Task& task) {
    if (task.test != Kind::tf32) return;
    std::raise(SIGTERM);
    sleep(60);
  };
  EXPECT_EXIT(run({.out = path("out.json")}), testing::KilledBySignal(SIGTERM), "");
  const Record record = load("out.json").at(0);
  EXPECT_EQ(record.stopped, "interrupted");
  EXPECT_NE(record.best(Kind::fp32), nullptr);
}

TEST_F(ProbeDeathTest, KeepsWhatEachCardsProcessHasWhenEnded) {
  use_processes(R"(cd "$0"; trap 'cat "$4"; exit' TERM; touch "began$4"
                   [ -e began0 -a -e began1 -a -e began2 ] && kill $PPID; while :; do sleep 0.05; done)");
  EXPECT_EXIT(run({.device = "all", .out = path("all.json")}), testing::KilledBySignal(SIGTERM), "");
  const std::vector<Record> records = load("all.json");
  ASSERT_EQ(records.size(), 3);
  for (const Record& record : records) {
    EXPECT_EQ(record.stopped, "interrupted");
    EXPECT_NE(record.best(Kind::bf16), nullptr);
  }
}

}  // namespace
}  // namespace ridgeline::cli
