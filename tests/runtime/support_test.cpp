#include "runtime/support.h"

#include "ridgeline/error.h"
#include "support/cards.h"
#include "support/errors.h"

namespace ridgeline {
namespace {

using testing::AllOf;
using testing::HasSubstr;

DeviceFacts card_named(std::string_view name) { return *std::ranges::find(cards(), name, &DeviceFacts::name); }

TEST(Support, RefusesOnlyCardsBeforeAmpere) {
  for (const DeviceFacts& card : cards()) EXPECT_NO_THROW(check_supported(card)) << card.name;
  EXPECT_NO_THROW(check_supported(DeviceFacts{}));
  EXPECT_THAT(([] { check_supported({Device::Kind::cuda, "Tesla T4", 75}); }),
              fails_with<Unsupported>("Tesla T4 has compute capability 7.5, and Ridgeline needs 8.0"));
}

TEST(Support, SaysWhichDriverToInstall) {
  EXPECT_EQ(why_driver_is_unfit(0), "no NVIDIA driver is installed");
  EXPECT_THAT(why_driver_is_unfit(12090), AllOf(HasSubstr("supports CUDA 12.9"), HasSubstr("580 series")));
  EXPECT_EQ(why_driver_is_unfit(13000), "");
  EXPECT_EQ(why_driver_is_unfit(14010), "");
}

TEST(Support, AStandInHasTheLimitsOfTheRealCard) {
  for (const char* name : {"A100", "A4000", "L4"}) {
    const DeviceFacts real = card_named(name);
    const std::string capability = capability_text(real.compute_capability);
    const DeviceFacts stand_in = as_capability(h100(), capability);
    EXPECT_EQ(stand_in.name, "H100 as " + capability);
    EXPECT_EQ(stand_in.compute_capability, real.compute_capability);
    EXPECT_EQ(stand_in.shared_bytes_per_block, real.shared_bytes_per_block);
    EXPECT_EQ(stand_in.shared_bytes_per_sm, real.shared_bytes_per_sm);
    EXPECT_EQ(stand_in.sm_count, h100().sm_count);
  }
}

TEST(Support, ACardCannotStandInForMoreThanItIs) {
  EXPECT_THAT([] { as_capability(card_named("A100"), "8.9"); }, fails_with<InvalidArgument>("A100 lacks"));
  EXPECT_THAT([] { as_capability(card_named("L4"), "8.0"); }, fails_with<InvalidArgument>("L4 lacks"));
  for (const char* text : {"86", "9.0", "8.6 "}) {
    EXPECT_THAT([&] { as_capability(h100(), text); }, fails_with<InvalidArgument>("use 8.0, 8.6 or 8.9"));
  }
}

}  // namespace
}  // namespace ridgeline
