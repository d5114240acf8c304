
#include <limits>

#include "report/documents/exports.h"
#include "report/importers/import.h"
#include "report/reading/text_file.h"
#include "report/strings.h"

namespace ridgeline::report {
namespace {

// By how each format begins.
bool is_report(std::string_view text) {
  const std::string_view start = text.substr(0, 4096);
  return start.starts_with(kCsvHeader) || start.starts_with("<!DOCTYPE html>") ||
         (start.starts_with('{') && contains(start.substr(0, 64), R"("ridgeline-report")")) ||
         (start.starts_with(R"({"meta":)") && contains(start, R"("script":"ridgeline")")) ||
         (start.starts_with("== ") && contains(start, "\nCard: ")) ||
         (start.starts_with("## ") && contains(start, "\n**Card:** "));
}

}  // namespace

bool holds_measurements(const std::filesystem::path& path, bool rooflines_are_reports) {
  std::error_code absent;
  if (!std::filesystem::is_regular_file(path, absent)) return false;
  try {
    std::string bytes = read_bytes(path, std::numeric_limits<std::size_t>::max());
    if (is_report(bytes) || (rooflines_are_reports && bytes.starts_with(kRooflineHeader))) return false;
    import_bytes(std::move(bytes), "");
  } catch (const NoResults&) {
    return false;
  } catch (const InvalidArgument&) {
    return true;
  }
  return true;
}

}  // namespace ridgeline::report
