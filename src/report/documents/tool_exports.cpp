// The formats of triton_kernels and gpubench, so that their plotting scripts take our results.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "report/analysis.h"
#include "report/cards.h"
#include "report/documents/exports.h"
#include "report/documents/fields.h"
#include "report/strings.h"
#include "ridgeline/error.h"
#include "runtime/collections.h"
#include "runtime/text.h"

namespace ridgeline::report {
namespace {

using workloads::Result;

constexpr std::size_t kMostRooflineFiles = 200;

// Without the last digits of a conversion, so that whole nanoseconds stay whole.
std::string nanoseconds(double microseconds) {
  const double rounded = std::round(microseconds * 1e6) / 1e3;
  return exact(rounded > 0 ? rounded : microseconds * 1e3);
}

std::string roofline_table(const Curve& curve, std::size_t axis) {
  std::string text(kRooflineHeader);
  for (const Result* row : curve) {
    text += fmt::format("{},{},{},{}\n", row->which.shape[axis], exact(row->flops), exact(row->bytes),
                        nanoseconds(row->timing.median_us));
  }
  return text;
}

// Ridgeline's curves, or everyone's where it has none.
std::vector<Curve> curves_to_export(const Sweep& sweep) {
  std::vector<Curve> curves = sweep.curves;
  std::erase_if(curves, [](const Curve& curve) { return rate_unit_of(*curve[0]).empty(); });
  const auto ours = std::ranges::find(curves, workloads::kOwnVariant,
                                      [](const Curve& curve) -> std::string_view { return curve[0]->variant; });
  return ours == curves.end() ? curves : std::vector<Curve>{*ours};
}

Fields shared_by_all(const std::vector<probe::Record>& cards) {
  const auto shared = [&](auto text_in) {
    const std::vector<std::string> texts = transformed(cards, text_in);
    return std::ranges::count(texts, texts[0]) == std::ssize(texts) ? texts[0] : "";
  };
  return {{"date", shared([](const probe::Record& card) { return card.utc.substr(0, 10); })},
          {"driver", shared([](const probe::Record& card) { return card.card.driver; })},
          {"host", shared([](const probe::Record& card) { return card.host; })},
          {"method", "The best sustained rate of each precision; DRAM counts reads and writes"},
          {"script", "ridgeline"}};
}

std::string gpubench_card(const probe::Record& record) {
  Fields best;
  for (const probe::TestInfo& info : probe::kTests) {
    const probe::Measurement* one = record.best(info.test);
    if (one == nullptr || probe::is_link(info.test) || info.test == probe::Test::int8_b_row_major) continue;
    const auto or_null = [](std::string_view name, std::optional<double> value) {
      return value ? Field(name, value) : Field::nested(name, "null");
    };
    best.push_back(Field::nested(info.name, json_object({{"value", one->rate},
                                                         {"unit", gpubench_unit(info.test)},
                                                         or_null("sm_mhz", one->sm_mhz),
                                                         or_null("power_w", one->power_w)})));
  }
  const std::string id = model_id(record.card.name);
  return json_object({{"id", id.empty() ? "unknown" : id},
                      {"host", record.host},
                      {"date", record.utc.substr(0, 10)},
                      {"power_limit_w", record.card.power_limit_w},
                      Field::nested("best", json_object(best))});
}

}  // namespace

Output roofline_csv_of(const Inputs& inputs, const std::string& stem) {
  Output output;
  for (const Run& run : inputs.runs) {
    for (const Rows series : series_of(run.record.rows)) {
      for (const Sweep& sweep : sweeps_of(series, 1)) {
        for (const Curve& curve : curves_to_export(sweep)) {
          if (output.attachments.size() == kMostRooflineFiles) {
            fail<InvalidArgument>("these results would make more than ", kMostRooflineFiles, " roofline files");
          }
          const std::string name = joined({stem, label_of(curve[0]->which), sweep.fixed, curve[0]->variant}, "-");
          attach(output, name, ".csv", roofline_table(curve, sweep.axis));
        }
      }
    }
  }
  if (output.attachments.empty())
    fail<InvalidArgument>("roofline-csv needs timed rows with a shape, and flops or bytes");
  return output.attachments.size() == 1 ? Output{std::move(output.attachments[0].text)} : output;
}

std::string gpubench_json_of(const Inputs& inputs) {
  std::vector<probe::Record> cards = inputs.probes;
  std::ranges::copy(inputs.gpubench_cards, std::back_inserter(cards));
  if (cards.empty()) fail<InvalidArgument>("the gpubench format needs files of `probe` or of gpubench");
  const Field meta = Field::nested("meta", json_object(shared_by_all(cards)));
  return json_object({meta, Field::nested("cards", json_array(transformed(cards, gpubench_card)))}) + '\n';
}

}  // namespace ridgeline::report
