// Probes as text for the terminal. Nothing that a record holds can steer it.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "probe/record/record.h"
#include "report/table.h"

namespace ridgeline::probe {

// A label and a value for each fact.
std::vector<report::Cells> fact_cells(const Record& record);

// A header, then a row for each measurement, and for the soak's first, worst and last windows.
std::vector<report::Cells> measurement_cells(const Record& record);
constexpr std::string_view kMeasurementAlignment = "lrrlrrrrrrll";

// One card's facts, measurements and verdict.
std::string card_text(const Record& record);

// A line for each card, by model and worst first; then what is amiss with each, and a count of the verdicts.
std::string fleet_text(std::span<const Record> records);

}  // namespace ridgeline::probe
