// The reader of each format. All throw BadLine.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "report/inputs.h"
#include "report/reading/json.h"

namespace ridgeline::report {

void require_version_one(const JsonView& file);
Meta bench_meta_from(const JsonView& json);
workloads::Result bench_row_from(const JsonView& json);
workloads::Status status_named(std::string_view name, Place place);

std::vector<probe::Record> gpubench_cards_from(const JsonView& file);
// Empty if the text is no such log.
std::vector<probe::Record> gpubench_cards_from_log(std::string_view text);

bool is_nvbench(const JsonView& file);
// One for each card.
std::vector<Run> nvbench_runs_from(const JsonView& file, const std::string& file_name);

// Every table of a known kind, amid whatever else the text holds.
Inputs import_tables(std::string_view text, const std::string& file_name);

}  // namespace ridgeline::report
