#include "runtime/kernel_table.h"

#include "support/errors.h"

namespace ridgeline {
namespace {

// A problem that dictates what two of the rows say of it.
struct Verdicts {
  Objection wide = {};
  Objection narrow = {};
};

void note_plan(const Verdicts& /*problem*/, const Call& call) { call.note("tile ", 64); }

const KernelTable<Verdicts> kTable{
    {{"wide", Backend::sm90}, [](const Verdicts& problem, const DeviceFacts&) { return problem.wide; }, note_plan},
    {{"narrow", Backend::sm80}, [](const Verdicts& problem, const DeviceFacts&) { return problem.narrow; }, note_plan},
    {{"plain", Backend::cpu}, [](const Verdicts&, const DeviceFacts&) { return Objection{}; }, note_plan},
};

DeviceFacts card(int compute_capability) {
  return {.kind = Device::Kind::cuda, .name = "a card", .compute_capability = compute_capability};
}

std::string chosen(const Verdicts& problem, const DeviceFacts& device = card(90), const Context& context = {}) {
  return choose_kernel("op", kTable, problem, {context, device}).id.name;
}

TEST(KernelChoice, TakesTheFirstRowWithoutAnObjection) {
  EXPECT_EQ(chosen({}), "wide");
  EXPECT_EQ(chosen({.wide = cannot("odd")}), "narrow");
  EXPECT_EQ(chosen({.wide = slower("small")}), "narrow");
}

TEST(KernelChoice, SkipsBackEndsThatTheDeviceCannotRun) {
  EXPECT_EQ(chosen({}, card(80)), "narrow");
  EXPECT_EQ(chosen({}, card(120)), "narrow");
  EXPECT_EQ(chosen({}, DeviceFacts{}), "plain");
  EXPECT_THAT([] { chosen({}, card(75)); }, fails_with<Unsupported>("does not run on this device"));
}

TEST(KernelChoice, FallsBackOnTheFirstSlowerRow) {
  EXPECT_EQ(chosen({.wide = slower("small"), .narrow = cannot("odd")}), "wide");
  EXPECT_EQ(chosen({.wide = slower("small"), .narrow = slower("small")}), "wide");
}

TEST(KernelChoice, ObeysAForcedBackEndOrKernel) {
  EXPECT_EQ(chosen({}, card(90), {.backend = Backend::sm80}), "narrow");
  EXPECT_EQ(chosen({.narrow = slower("large")}, card(90), {.kernel = "narrow"}), "narrow");
  EXPECT_THAT([] { chosen({.wide = cannot("odd")}, card(90), {.kernel = "wide"}); },
              fails_with<Unsupported>("wide: odd"));
}

TEST(KernelChoice, ListsTheObjectionsWhenNoRowFits) {
  EXPECT_THAT([] { chosen({.wide = cannot("odd"), .narrow = cannot("large")}); },
              fails_with<Unsupported>("op: no kernel takes this problem on a card\n  wide: odd\n  narrow: large"));
}

TEST(KernelChoice, NamesAKernelThatIsNotThere) {
  EXPECT_THAT([] { chosen({}, card(90), {.kernel = "wdie"}); }, fails_with<Unsupported>("no kernel named wdie"));
  EXPECT_THAT([] { chosen({}, card(90), {.backend = Backend::sm80, .kernel = "wide"}); },
              fails_with<Unsupported>("no kernel named wide in the back end sm80"));
}

TEST(KernelChoice, TracesEachKernelThatRan) {
  std::string trace;
  const Context context{.trace = &trace};
  const DeviceFacts device = card(90);
  run_kernel(kTable[0], {}, {context, device});
  run_kernel(kTable[1], {}, {context, device});
  EXPECT_EQ(trace, "wide tile 64; narrow tile 64");
}

}  // namespace
}  // namespace ridgeline
