#pragma once

#include "harness/workloads/result.h"
#include "probe/record/record.h"

namespace ridgeline::probe {

// Depends on nothing but the record. docs/probe.md lists the rules.
Verdict judge(const Record& record);

// By the same rules, what held a card's speed down while it was benchmarked; empty if nothing did.
std::string why_throttled(const Card& card, const workloads::CardState& state);

}  // namespace ridgeline::probe
