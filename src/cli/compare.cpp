#include "cli/commands.h"
#include "report/comparison.h"
#include "report/importers/import.h"
#include "ridgeline/error.h"
#include "runtime/text.h"

namespace ridgeline::cli {
namespace {

report::Inputs inputs_at(const std::string& path) {
  report::Inputs inputs;
  for (const std::filesystem::path& file : report::files_at(path)) report::import_file(file, inputs);
  return inputs;
}

}  // namespace

Exit run_compare(const CompareArguments& arguments, Console& console) {
  if (!(arguments.threshold >= 0 && arguments.threshold <= 1e6)) {
    fail<InvalidArgument>("--threshold is ", arguments.threshold, ", but must be a percentage from 0 to 1000000");
  }
  const report::Inputs old_inputs = inputs_at(arguments.old_path);
  report::Comparison comparison = report::compare(old_inputs, inputs_at(arguments.new_path), arguments.threshold / 100);
  console.print(report::terminal_text({std::move(comparison.section)}));
  return comparison.regressions > 0 ? Exit::check_failed : Exit::fine;
}

}  // namespace ridgeline::cli
