#include <gmock/gmock.h>

#include <tuple>
#include <utility>

#include "ridgeline/version.h"
#include "runtime/text.h"

namespace ridgeline {
namespace {

TEST(Names, EveryDTypeHasItsSpellingAndSize) {
  for (const auto& [dtype, name, bytes] : {std::tuple{DType::fp16, "fp16", 2},
                                           {DType::bf16, "bf16", 2},
                                           {DType::fp32, "fp32", 4},
                                           {DType::fp64, "fp64", 8},
                                           {DType::e4m3, "e4m3", 1},
                                           {DType::e5m2, "e5m2", 1},
                                           {DType::int8, "int8", 1},
                                           {DType::int32, "int32", 4}}) {
    EXPECT_EQ(name_of(dtype), name);
    EXPECT_EQ(dtype_named(name), dtype);
    EXPECT_EQ(size_of(dtype), bytes);
  }
}

TEST(Names, EveryBackendHasItsSpelling) {
  for (const auto& [backend, name] : {std::pair{Backend::automatic, "auto"},
                                      {Backend::sm90, "sm90"},
                                      {Backend::sm80, "sm80"},
                                      {Backend::cpu, "cpu"}}) {
    EXPECT_EQ(name_of(backend), name);
    EXPECT_EQ(backend_named(name), backend);
  }
}

TEST(Names, OthersAreUnknown) {
  EXPECT_EQ(dtype_named(""), std::nullopt);
  EXPECT_EQ(dtype_named("FP16"), std::nullopt);
  EXPECT_EQ(backend_named("sm9"), std::nullopt);
  EXPECT_EQ(name_of(static_cast<DType>(200)), "unknown");
}

TEST(Names, MessagesSpellOutDevicesAndShapes) {
  EXPECT_EQ(concat(cpu_device(), ' ', cuda_device(3), ' ', Dims{}, ' ', Dims{2, -3}), "cpu cuda:3 [] [2, -3]");
}

TEST(Names, TheVersionHasThreeNumbers) {
  EXPECT_THAT(std::string(version()), testing::MatchesRegex(R"([0-9]+\.[0-9]+\.[0-9]+)"));
}

}  // namespace
}  // namespace ridgeline
