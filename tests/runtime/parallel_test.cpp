#include "runtime/parallel.h"

#include <gmock/gmock.h>

#include <atomic>
#include <stdexcept>
#include <thread>
#include <vector>

namespace ridgeline {
namespace {

TEST(ParallelFor, VisitsEveryItemOnce) {
  for (const std::int64_t count : {0, 1, 2, 3, 17, 1000}) {
    for (const std::int64_t grain : {0, 1, 7, 5000}) {
      std::vector<std::atomic<int>> visits(count);
      parallel_for(count, grain, [&](std::int64_t begin, std::int64_t end) {
        EXPECT_LT(begin, end);
        for (std::int64_t i = begin; i < end; ++i) ++visits.at(i);
      });
      for (const auto& item : visits) ASSERT_EQ(item, 1) << count << " items with a grain of " << grain;
    }
  }
}

TEST(ParallelFor, KeepsLessThanTwoGrainsOnTheCallingThread) {
  std::vector<std::thread::id> threads(19);
  parallel_for(19, 10, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) threads[i] = std::this_thread::get_id();
  });
  EXPECT_THAT(threads, testing::Each(std::this_thread::get_id()));
}

TEST(ParallelFor, RethrowsFromAnyPieceOnceAllHaveEnded) {
  constexpr std::int64_t kCount = 64;
  for (const std::int64_t bad_item : {std::int64_t{0}, kCount - 1}) {
    std::atomic<std::int64_t> visited = 0;
    const auto body = [&](std::int64_t begin, std::int64_t end) {
      visited += end - begin;
      if (begin <= bad_item && bad_item < end) throw std::runtime_error("bad item");
    };
    EXPECT_THROW(parallel_for(kCount, 1, body), std::runtime_error);
    EXPECT_EQ(visited, kCount);
  }
}

}  // namespace
}  // namespace ridgeline
