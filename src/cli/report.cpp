#include <algorithm>
#include <filesystem>
#include <map>

#include "cli/commands.h"
#include "report/documents/exports.h"
#include "report/documents/sections.h"
#include "report/importers/import.h"
#include "report/output_file.h"
#include "report/strings.h"
#include "ridgeline/error.h"
#include "runtime/collections.h"
#include "runtime/text.h"

namespace ridgeline::cli {
namespace {

namespace fs = std::filesystem;

std::string format_of(const ReportArguments& arguments) {
  if (!arguments.format.empty()) return arguments.format;
  const std::map<std::string, std::string> by_extension{{".md", "md"},     {".markdown", "md"}, {".csv", "csv"},
                                                        {".json", "json"}, {".html", "html"},   {".htm", "html"}};
  const auto found = by_extension.find(report::lower_case(fs::path(arguments.out.value_or("")).extension().string()));
  return found != by_extension.end() ? found->second : "text";
}

report::Output output_of(const report::Inputs& inputs, const ReportArguments& arguments) {
  const std::string format = format_of(arguments);
  const std::string stem = fs::path(arguments.out.value_or("")).stem();
  if (format == "csv") return {report::csv_of(inputs)};
  if (format == "json") return {report::json_of(inputs)};
  if (format == "roofline-csv") return report::roofline_csv_of(inputs, stem);
  if (format == "gpubench") return {report::gpubench_json_of(inputs)};

  const bool charts = format == "html" || (format == "md" && arguments.out);
  const report::Document document = report::document_of(inputs, {charts, arguments.brief});
  if (format == "md") return report::markdown(document, stem);
  return {format == "html" ? report::html_page(document) : report::terminal_text(document)};
}

report::OutputFile file_apart_from(const std::vector<fs::path>& inputs, const fs::path& path) {
  std::error_code absent;
  const auto is_same = [&](const fs::path& input) { return fs::equivalent(path, input, absent); };
  if (fs::exists(path, absent) && std::ranges::any_of(inputs, is_same)) {
    fail<InvalidArgument>("cannot write ", path, ": it is one of the files to report on");
  }
  return report::OutputFile(path);
}

// `--out results/*.json`, with the report's name forgotten, makes the first record the place to write.
void require_replaceable(const fs::path& out, const std::string& format, const std::vector<fs::path>& inputs) {
  file_apart_from(inputs, out);
  const auto could_match_one_pattern = [&](const fs::path& input) { return input.extension() == out.extension(); };
  if (report::holds_measurements(out,
                                 format == "roofline-csv" && std::ranges::none_of(inputs, could_match_one_pattern))) {
    fail<InvalidArgument>("cannot write ", out, ": it holds results that are not a report's; give --out a name of its ",
                          "own, or remove the file");
  }
}

// Every name is checked before anything is written.
void save(const report::Output& output, const fs::path& path, const std::vector<fs::path>& inputs, Console& console) {
  auto files = transformed(output.attachments, [&](const report::Attachment& one) {
    return std::pair(file_apart_from(inputs, path.parent_path() / one.name), std::string_view(one.text));
  });
  if (!output.text.empty()) files.emplace_back(file_apart_from(inputs, path), output.text);
  for (const auto& [file, text] : files) file.write(text);
  if (!output.text.empty()) return;
  for (const report::Attachment& one : output.attachments)
    console.print((path.parent_path() / one.name).string() + '\n');
}

}  // namespace

Exit run_report(const ReportArguments& arguments, Console& console) {
  report::Inputs inputs;
  std::vector<fs::path> files;
  bool all_read = true;
  const auto attempt = [&](const auto& step) {
    try {
      step();
    } catch (const InvalidArgument& fault) {
      console.complain(fault.what());
      all_read = false;
    }
  };
  for (const std::string& name : arguments.files) {
    attempt([&] { std::ranges::copy(report::files_at(name), std::back_inserter(files)); });
  }
  if (arguments.out) require_replaceable(*arguments.out, format_of(arguments), files);
  for (const fs::path& file : files) attempt([&] { report::import_file(file, inputs); });
  if (inputs.empty()) return Exit::bad_input;
  for (report::Run& run : inputs.runs) {
    if (run.record.meta.device.empty()) run.record.meta.device = arguments.card;
  }

  const report::Output output = output_of(inputs, arguments);
  if (arguments.out) {
    save(output, *arguments.out, files, console);
  } else if (output.attachments.empty()) {
    console.print(output.text);
  } else {
    fail<InvalidArgument>("these results make ", output.attachments.size(),
                          " tables, each of which needs a file; give --out, and they are written beside it");
  }
  return all_read ? Exit::fine : Exit::bad_input;
}

}  // namespace ridgeline::cli
