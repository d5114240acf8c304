// How rows make up cases, and cases a series: those that differ only in shape.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "harness/workloads/result.h"

namespace ridgeline::report {

using Rows = std::span<const workloads::Result>;

// Brings together the rows of each case and the cases of each series, in order of first appearance.
// A variant that a case has twice starts a repetition of the case.
void order_by_case(std::vector<workloads::Result>& rows);

// These two part rows that are already together.
std::vector<Rows> cases_of(Rows rows);
std::vector<Rows> series_of(Rows rows);

// "matmul e4m3 fast_accumulation".
std::string label_of(const workloads::Case& which);
// The same after its suite.
std::string title_of(const workloads::Case& which);

// Zero, with no unit, for a row without a time or without counts.
struct Rate {
  double value = 0;
  std::string_view unit = {};
};
std::string_view rate_unit_of(const workloads::Result& row);
Rate rate_of(const workloads::Result& row);
std::string text_of(Rate rate);  // empty for zero

}  // namespace ridgeline::report
