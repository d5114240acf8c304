#include "probe/record/json.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <nlohmann/json.hpp>

#include "probe/record/text.h"
#include "probe/records.h"
#include "ridgeline/error.h"
#include "support/errors.h"

namespace ridgeline::probe {
namespace {

using nlohmann::json;

Record full_record() {
  Record record = healthy_record();
  record.ridgeline_version = "0.1.0";
  record.commit = "abc";
  record.cublaslt_version = "13.1.0";
  record.price_per_hour = 0.39;
  record.stopped = "a \"quote\"\nand a line";
  record.card = {3,
                 "NVIDIA A40",
                 "GPU-1",
                 "0000:01:00.0",
                 86,
                 84,
                 std::int64_t{1} << 35,
                 7251,
                 384,
                 "13.0",
                 "580.1",
                 1740,
                 250,
                 300,
                 false,
                 0,
                 1,
                 false,
                 true,
                 3,
                 4,
                 8,
                 16,
                 "lost",
                 {{"clock", "no"}}};
  record.load_after = {12, 1000, 2};
  record.soak = {
      {Test::bf16, 8192, Status::ok, "", "ridgeline", "kernel", "caveat", 120, 10, 1400, 300, 70, {"idle"}, 1e-3},
      {Test::bf16, 8192, Status::wrong, "row 3"}};
  return record;
}

json file_of(const Record& record) { return json::parse(to_json({&record, 1})); }

TEST(ProbeJson, ReadsBackEveryField) {
  const std::vector<Record> records{full_record(), healthy_record("other"), {}};
  EXPECT_EQ(records_from(json::parse(to_json(records))), records);
}

TEST(ProbeJson, HoldsTheVerdictButNeverTrustsIt) {
  json file = file_of(healthy_record());
  json& card = file["cards"][0];
  EXPECT_EQ(card["verdict"], "pass");
  EXPECT_EQ(card["measurements"][1]["percent_of_healthy"], 100);
  EXPECT_FALSE(card["card"].contains("top_sm_mhz"));
  card["verdict"] = "bad";
  card["added_later"] = 1;
  card["card"]["sm_count"] = 84.0;
  EXPECT_EQ(records_from(file).front(), healthy_record());
}

TEST(ProbeJson, NamesTheFieldThatIsAmiss) {
  const std::vector<std::tuple<std::string, json, std::string>> mistakes{
      {"/version", 2, "use a newer one"},
      {"/format", "other", "its format is not ridgeline-probe"},
      {"/cards", json::array(), "it holds no card"},
      {"/cards/0", json::object(), "cards[0] must have the field host"},
      {"/cards/0/card/sm_count", 1.5, "cards[0].card.sm_count must be a whole number"},
      {"/cards/0/card/sm_count", -1, "cards[0].card.sm_count must be a whole number"},
      {"/cards/0/card/sm_count", 1LL << 40, "cards[0].card.sm_count must be a whole number"},
      {"/cards/0/measurements/1/rate", "fast", "cards[0].measurements[1].rate must be"},
      {"/cards/0/measurements/1/rate", nullptr, "cards[0].measurements[1] must have a rate"},
      {"/cards/0/measurements/1/status", "wrong", "cards[0].measurements[1] must have a rate"},
      {"/cards/0/measurements/1/test", "fp3", "\"fp3\""},
      {"/cards/0/reference/rates/fp16", 0, "cards[0].reference.rates.fp16 must be above zero"}};
  for (const auto& [pointer, value, message] : mistakes) {
    json file = file_of(healthy_record());
    file[json::json_pointer(pointer)] = value;
    EXPECT_THAT([&] { records_from(file); }, fails_with<InvalidArgument>(message));
  }
}

RC_GTEST_PROP(ProbeJson, RefusesOrShowsAnyDamagedFile, ()) {
  static const json sound = file_of(full_record());
  static const json leaves = sound.flatten();
  json::json_pointer place(
      std::next(leaves.begin(), *rc::gen::resize(100, rc::gen::inRange<int>(0, static_cast<int>(leaves.size()))))
          .key());
  if (*rc::gen::arbitrary<bool>()) place = place.parent_pointer();
  const json values{nullptr,   true,      0,  -1,     1e-100,        1e100,         1e308,
                    INT32_MAX, INT64_MAX, "", "\x1b", json::array(), json::object()};
  json file = sound;
  file[place] = values[*rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, values.size()))];
  try {
    const std::vector<Record> records = records_from(file);
    RC_ASSERT(records_from(json::parse(to_json(records))).size() == records.size());
    RC_ASSERT((card_text(records.front()) + fleet_text(records)).find('\x1b') == std::string::npos);
  } catch (const InvalidArgument& refusal) {
    RC_ASSERT(std::string(refusal.what()).find('\x1b') == std::string::npos);
  }
}

}  // namespace
}  // namespace ridgeline::probe
