#pragma once

#include <gtest/gtest.h>

#include "harness/rig.h"
#include "harness/workloads/drawn.h"
#include "support/draw.h"

namespace ridgeline::workloads {

// Holds each problem that draw_spec(random, limits...) gives to its fp64 reference.
template <class Problem, class Draw, class... Limits>
void check_drawn(Device device, Backend backend, Coverage coverage, Draw draw_spec, Limits... limits) {
  harness::Rig rig(device, backend);
  EXPECT_TRUE(rc::check([&] {
    const auto spec = draw_spec(kShrinkingRandom, limits...);
    RC_LOG() << text_of(spec);
    Problem workload(spec);
    workload.allocate(device, coverage);
    RC_ASSERT(rig.check_with_graph(workload, harness::ridgeline_on(workload)).fault == "");
  }));
}

}  // namespace ridgeline::workloads
