// Probe files, which hold one card or several.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "probe/record/record.h"

namespace ridgeline::probe {

constexpr std::string_view kFormat = "ridgeline-probe";

// Also writes what follows from a record: its verdict, units and percentages.
std::string to_json(std::span<const Record> records);

// Returns at least one record. Ignores unknown fields, and those that follow from others.
// Throws InvalidArgument, naming the field, for whatever is missing, mistyped, out of range or of a newer version.
std::vector<Record> records_from(const nlohmann::json& file);

}  // namespace ridgeline::probe
