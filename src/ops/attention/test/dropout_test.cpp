// The references take the dropped weights from the library, so here those must look like independent draws.
#include "ops/attention/dropout.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <utility>

namespace ridgeline::ops::attention {
namespace {

using Seed = std::array<std::int32_t, 2>;

constexpr unsigned kSide = 256;
constexpr double kDeviations = 4.5;

DropoutStream stream_of(float probability, const Seed& seed, unsigned sequence = 0, unsigned head = 0) {
  return Dropout::of(probability, seed.data(), 1).stream(sequence, head);
}

// Over a square of queries and keys.
template <class Event>
void expect_chance(double chance, Event event) {
  double count = 0;
  for (unsigned i = 0; i < kSide * kSide; ++i) count += event(i / kSide, i % kSide) ? 1 : 0;
  EXPECT_NEAR(count / (kSide * kSide), chance, kDeviations * std::sqrt(chance * (1 - chance)) / kSide);
}

// Random123's known answers.
TEST(Dropout, IsPhilox) {
  const auto draw = [](WordPair counter, std::uint32_t key) {
    const auto [first, second] = philox(counter, key);
    return std::pair{first, second};
  };
  EXPECT_EQ(draw({0, 0}, 0), std::pair(0xFF1DAE59U, 0x6CD10DF2U));
  EXPECT_EQ(draw({0x243F6A88, 0x85A308D3}, 0x13198A2E), std::pair(0xDD7CE038U, 0xF62A4C12U));
}

TEST(Dropout, DropsItsShareAndMakesUpForIt) {
  const Seed seed{};
  for (const float probability : {0.002F, 0.1F, 0.5F, 0.9F, 0.998F}) {
    const DropoutStream stream = stream_of(probability, seed);
    expect_chance(probability, [&](unsigned query, unsigned key) { return !stream.keeps(query, key); });
    const double dropped = std::round(probability * 0x1p16) / 0x1p16;
    EXPECT_NEAR(Dropout::of(probability, seed.data(), 1).scale * (1 - dropped), 1, 1e-6);
  }
}

TEST(Dropout, OnlyAProbabilityOfOneDropsEverything) {
  const Seed seed{};
  const DropoutStream stream = stream_of(1, seed);
  expect_chance(0, [&](unsigned query, unsigned key) { return stream.keeps(query, key); });
  EXPECT_EQ(Dropout::of(std::nextafter(1.0F, 0.0F), seed.data(), 1).scale, 0x1p16);
  EXPECT_FALSE(Dropout::of(0, seed.data(), 1).drops());
}

// Weights that are 8 apart share a draw.
TEST(Dropout, NeighboursAreIndependent) {
  const DropoutStream stream = stream_of(0.5, {1, 2});
  for (const unsigned down : {0U, 1U, 8U, 16U, 64U, 1U << 16U}) {
    for (const unsigned across : {0U, 1U, 8U, 16U, 128U, 1U << 16U}) {
      if (down + across == 0) continue;
      SCOPED_TRACE(testing::Message() << down << " down and " << across << " across");
      expect_chance(0.5, [&](unsigned query, unsigned key) {
        return stream.keeps(query, key) == stream.keeps(query + down, key + across);
      });
    }
  }
  expect_chance(0.5, [&](unsigned query, unsigned key) {
    return stream.keeps(query, key + kSide) == stream.keeps(key + kSide, query);
  });
}

TEST(Dropout, SeedsSequencesAndHeadsAreIndependent) {
  const std::array streams{stream_of(0.5, {0, 0}),       stream_of(0.5, {1, 0}),       stream_of(0.5, {0, 1}),
                           stream_of(0.5, {-1, -1}),     stream_of(0.5, {0, 0}, 1, 0), stream_of(0.5, {0, 0}, 0, 1),
                           stream_of(0.5, {0, 0}, 1, 1), stream_of(0.5, {1, 0}, 1, 0), stream_of(0.5, {0, 1}, 0, 1)};
  for (std::size_t i = 0; i < streams.size(); ++i) {
    for (std::size_t j = 0; j < i; ++j) {
      SCOPED_TRACE(testing::Message() << "streams " << i << " and " << j);
      expect_chance(0.5, [&](unsigned query, unsigned key) {
        return streams[i].keeps(query, key) == streams[j].keeps(query, key);
      });
    }
  }
}

}  // namespace
}  // namespace ridgeline::ops::attention
