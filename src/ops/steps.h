// Plain code that runs on any device. A step is a struct that counts its items() and does one in operator()(item,
// lanes).
//
// A thread does an item on the CPU, and a warp on a card. `Lanes` shares it out: each of Lanes::kCount lanes takes
// every kCount-th part from `index`, and sum(x) and max(x) give all of them the result over their x.
// count(x) is the number of lanes whose x is true, and count_before(x) of those before the caller. After
// sync() each sees the others' writes.
// Neighbouring lanes may also form teams, whose size is a power of two. sum_in_team adds over a team's lanes, and
// sum_over_teams over the lanes that have the same place in each team.
#pragma once

#include <cstdint>

#include "runtime/parallel.h"
#include "runtime/portable.h"

namespace ridgeline::ops {

struct OneLane {
  static constexpr int kCount = 1;
  int index = 0;

  RIDGELINE_HOST_DEVICE static void sync() {}
  RIDGELINE_HOST_DEVICE static float sum(float x) { return x; }
  RIDGELINE_HOST_DEVICE static int sum(int x) { return x; }
  RIDGELINE_HOST_DEVICE static int count(bool x) { return x ? 1 : 0; }
  RIDGELINE_HOST_DEVICE static int count_before(bool /*x*/) { return 0; }
  RIDGELINE_HOST_DEVICE static int max(int x) { return x; }
  RIDGELINE_HOST_DEVICE static float sum_in_team(float x, int /*team*/) { return x; }
  RIDGELINE_HOST_DEVICE static float sum_over_teams(float x, int /*team*/) { return x; }
};

// On the CPU's threads. An item reads about `rows` rows.
template <class Step>
void run_step(const Step& step, int rows) {
  constexpr std::int64_t kRowsPerThread = 4096;
  parallel_for(step.items(), kRowsPerThread / (rows + 1), [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t item = begin; item < end; ++item) step(item, OneLane{});
  });
}

}  // namespace ridgeline::ops
