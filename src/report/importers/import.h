// Tells a file's format by its content, and reads it.
#pragma once

#include <filesystem>
#include <string>

#include "report/inputs.h"
#include "ridgeline/error.h"

namespace ridgeline::report {

// For a text that is no file of results at all, not even a damaged one.
class NoResults : public InvalidArgument {
 public:
  using InvalidArgument::InvalidArgument;
};

// A folder's .json and .csv files, in order of name; or else just that path. Throws InvalidArgument.
std::vector<std::filesystem::path> files_at(const std::filesystem::path& path);

// Never empty. Throws InvalidArgument with the place and the cause.
Inputs import_bytes(std::string bytes, const std::string& file_name);

// Adds all of the file or, throwing InvalidArgument with its path in front, none of it.
void import_file(const std::filesystem::path& path, Inputs& inputs);

// Whether the file holds results, whole or damaged, that `report` did not write. A roofline table bears no mark of its
// writer, so the caller says whether to take one for a report.
bool holds_measurements(const std::filesystem::path& path, bool rooflines_are_reports);

}  // namespace ridgeline::report
