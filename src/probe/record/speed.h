// Whether a card is fast enough: against a healthy card of its model, or else against its own ratings.
#pragma once

#include <string>

#include "probe/record/findings.h"
#include "probe/record/record.h"

namespace ridgeline::probe {

// Returns the figures that a pass would rest on; empty if nothing could be judged.
std::string judge_speed(const Record& record, Findings& findings);

// The percentage of its rated clock that a sound card holds. At their power caps, healthy H100s and H200s hold 67 to
// 70, and RTX boards, whose top clock lies far above their boost clock, 54 to 61. The margins allow for other models.
double least_of_rated_clock(const Card& card, std::optional<double> power_w);

}  // namespace ridgeline::probe
