#include "probe/record/fleet.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "probe/record/text.h"
#include "probe/records.h"

namespace ridgeline::probe {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Record of_unknown_model(Record record) {
  record.card.name = "NVIDIA A0";
  record.reference.reset();
  return record;
}

TEST(Fleet, GroupsByModelWithTheWorstFirst) {
  const std::vector<Record> records{of_unknown_model(healthy_record("new")), healthy_record("a"),
                                    slowed(healthy_record("b"), 0.95), slowed(healthy_record("c"), 0.5)};
  const Fleet fleet = group_by_model(records);
  std::vector<std::string> hosts;
  for (const ModelGroup& group : fleet.models) {
    for (const FleetCard& card : group.cards) hosts.push_back(card.record->host);
  }
  EXPECT_THAT(hosts, ElementsAre("c", "b", "a", "new"));
  EXPECT_DOUBLE_EQ(fleet.models[0].medians.at(probe::Test::bf16), 0.95 * 122.04);
  EXPECT_TRUE(fleet.models[1].medians.empty());
  EXPECT_THAT(fleet_text(records), HasSubstr("Cards: 2 pass, 1 bad, 1 not measured."));
}

TEST(Fleet, ExplainsAnOutlierEvenWithoutAReference) {
  std::vector<Record> records{healthy_record("a"), healthy_record("b"), slowed(healthy_record("c"), 0.7)};
  std::ranges::transform(records, records.begin(), of_unknown_model);
  records[2].card.power_limit_w = records[2].card.default_power_limit_w = 200;
  for (Measurement& one : records[2].measurements) one.temperature_c = 88;
  const std::vector<FleetCard> cards = group_by_model(records).models[0].cards;
  EXPECT_THAT(cards[0].outlier,
              HasSubstr("70% of its model's median; it ran at 1120 MHz against 1600, limited to 200 W "
                        "where the others draw 299, at 88 C against 60"));
  EXPECT_NEAR(*cards[0].lowest_percent, 70, 1e-9);
  EXPECT_EQ(cards[1].outlier, "");
}

TEST(Fleet, NamesRepeatedUuidsAndPrices) {
  std::vector<Record> records{healthy_record("a"), healthy_record("b"), healthy_record("c")};
  records[2].card.uuid = records[0].card.uuid;
  EXPECT_THAT(fleet_text(records), HasSubstr("Repeated UUID: GPU-a is on a, c\n"));
  EXPECT_THAT(fleet_text(records), testing::Not(HasSubstr("price")));
  records[1].price_per_hour = 2.4408;
  EXPECT_DOUBLE_EQ(*price_per_tflops(records[1]), 0.02);
  EXPECT_THAT(fleet_text(records), HasSubstr("0.0200\n"));
}

}  // namespace
}  // namespace ridgeline::probe
