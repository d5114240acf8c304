#include "report/importers/import.h"

#include <algorithm>
#include <iterator>
#include <unordered_map>

#include "probe/record/json.h"
#include "report/cases.h"
#include "report/importers/formats.h"
#include "report/reading/text_file.h"
#include "report/strings.h"

namespace ridgeline::report {
namespace {

// A log may begin with a bracket too, as in "[0/3] compiling".
bool is_json(std::string_view text) {
  text = trimmed(text);
  while (text.starts_with("//") || text.starts_with("/*")) {
    const std::string_view end = text[1] == '/' ? "\n" : "*/";
    if (!contains(text, end)) return false;
    text = trimmed(text.substr(text.find(end) + end.size()));
  }
  if (text.starts_with('[')) return trimmed(text.substr(1)).find_first_of("[{\"]") == 0;
  return text.starts_with('{');
}

// As it is copied from a chat or a web page.
std::string_view without_fence(std::string_view text) {
  const std::string_view inside = trimmed(text);
  if (!inside.starts_with("```") || !inside.ends_with("\n```")) return text;
  return inside.substr(0, inside.size() - 3).substr(inside.find('\n'));
}

// A name that was retyped in another letter case would otherwise start a case of its own.
void unify_spelling(std::vector<workloads::Result>& rows) {
  std::unordered_map<std::string, std::string> first_spellings;
  for (workloads::Result& row : rows) {
    for (std::string* name : {&row.which.suite, &row.which.op, &row.which.dtype, &row.timing_mode, &row.cache}) {
      *name = first_spellings.try_emplace(lower_case(*name), *name).first->second;
    }
    const std::string variant = lower_case(row.variant);
    if (variant == workloads::kOwnVariant || variant == workloads::kCopyVariant || variant == "torch")
      row.variant = variant;
  }
}

Inputs import_json(std::string_view text, const std::string& file_name) {
  Run run{file_name};
  // The version may follow the rows, and explains more than a row that makes no sense.
  std::string row_fault;
  const nlohmann::json tree = parse_json(text, [&](const JsonView& row) {
    if (!row_fault.empty()) return;
    try {
      run.record.rows.push_back(bench_row_from(row));
    } catch (const BadLine& fault) {
      row_fault = fault.what();
    }
  });

  Inputs inputs;
  const JsonView file{tree};
  const bool is_object = tree.is_object();
  const std::string format = is_object ? file.text_at("format") : "";
  if (format == "ridgeline-bench") {
    require_version_one(file);
    run.record.meta = bench_meta_from(file.at("meta"));
    if (!row_fault.empty()) throw BadLine(row_fault);
    file.at("rows").elements();
    if (run.record.rows.empty()) refuse_at(file.path, "there are no rows");
    inputs.runs.push_back(std::move(run));
  } else if (format == "ridgeline-probe") {
    require_version_one(file);
    inputs.probes = probe::records_from(tree);
  } else if (is_object && format.empty() && file.find("cards")) {
    inputs.gpubench_cards = gpubench_cards_from(file);
  } else if (is_object && format.empty() && is_nvbench(file)) {
    inputs.runs = nvbench_runs_from(file, file_name);
  } else {
    refuse_at(file.path, format.empty() ? "this JSON names no 'format'" : "the format is " + excerpt(format),
              "; give a record of `bench`, `probe`, gpubench or nvbench");
  }
  return inputs;
}

Inputs import_text(std::string_view text, const std::string& file_name) {
  Inputs inputs = import_tables(text, file_name);
  for (probe::Record& card : gpubench_cards_from_log(text)) inputs.gpubench_cards.push_back(std::move(card));
  if (inputs.empty()) {
    fail<NoResults>(
        "line 1: no results follow; expected a JSON record, a gpubench log, a table of Triton's perf_report, ",
        "cutlass_profiler or Liger, or one with the columns x, flops, bytes and time_ns, or variant and median");
  }
  return inputs;
}

}  // namespace

std::vector<std::filesystem::path> files_at(const std::filesystem::path& path) {
  std::error_code error;
  if (!std::filesystem::is_directory(path, error)) return {path};
  std::vector<std::filesystem::path> files;
  for (const std::filesystem::path& file : std::filesystem::directory_iterator(path, error)) {
    const std::string extension = lower_case(file.extension().string());
    const bool is_hidden = file.filename().string().starts_with('.');
    // A broken link is kept, so that it is reported.
    std::error_code broken;
    const bool is_file = std::filesystem::is_regular_file(file, broken) || broken;
    if ((extension == ".json" || extension == ".csv") && is_file && !is_hidden) files.push_back(file);
  }
  if (files.empty()) {
    fail<InvalidArgument>(printable(path.string()), ": ", error ? error.message() : "it holds no .json or .csv file");
  }
  std::ranges::sort(files);
  return files;
}

Inputs import_bytes(std::string bytes, const std::string& file_name) {
  const std::string text = decoded(std::move(bytes));
  if (trimmed(text).empty()) fail<NoResults>("line 1: the file is empty");
  const std::string_view bare = without_fence(text);
  Inputs inputs = is_json(bare) ? import_json(bare, file_name) : import_text(text, file_name);
  for (Run& run : inputs.runs) {
    unify_spelling(run.record.rows);
    order_by_case(run.record.rows);
  }
  return inputs;
}

void import_file(const std::filesystem::path& path, Inputs& inputs) {
  Inputs more;
  try {
    more = import_bytes(read_bytes(path), path.filename());
  } catch (const InvalidArgument& fault) {
    fail<InvalidArgument>(printable(path.string()), ": ", printable(fault.what()));
  }
  std::ranges::move(more.runs, std::back_inserter(inputs.runs));
  std::ranges::move(more.provider_tables, std::back_inserter(inputs.provider_tables));
  std::ranges::move(more.probes, std::back_inserter(inputs.probes));
  std::ranges::move(more.gpubench_cards, std::back_inserter(inputs.gpubench_cards));
}

}  // namespace ridgeline::report
