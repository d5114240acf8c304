// gpubench's JSON, which keeps each precision's best rate, and its log, which has a line for each test.
#include <algorithm>
#include <array>
#include <cstdlib>

#include "probe/record/rates.h"
#include "report/cards.h"
#include "report/importers/formats.h"
#include "report/reading/cells.h"
#include "report/reading/numbers.h"
#include "report/reading/text_file.h"
#include "report/strings.h"

namespace ridgeline::report {
namespace {

using probe::Test;

probe::Record record_for(const std::string& name) {
  probe::Record record{.card = {.name = name}};
  for (const probe::Reference& healthy : probe::healthy_references()) {
    if (model_id(healthy.model) != model_id(name)) continue;
    record.card.name = healthy.model;
    record.reference = healthy;
  }
  return record;
}

void require_unit(Test test, std::string_view unit, Place place) {
  const std::string name = slug(unit);
  const bool is_operations = name == "tflops" || name == "tflop-s" || name == "tops" || name == "top-s";
  if (probe::is_matmul(test) ? is_operations : name == "gb-s") return;
  refuse_at(place, name_of(test), " is in ", excerpt(unit), ", but must be in ", gpubench_unit(test));
}

std::optional<double> reading_at(const JsonView& object, std::string_view name) {
  const double value = object.amount_at(name);
  return value > 0 ? std::optional(value) : std::nullopt;
}

probe::Measurement measurement_from(const JsonView& json) {
  const auto* const info = std::ranges::find(probe::kTests, lower_case(json.key), &probe::TestInfo::name);
  if (info == probe::kTests.end()) refuse_at(json.path, "this Ridgeline knows no precision ", excerpt(json.key));
  require_unit(info->test, json.at("unit").text(), json.path);
  return {.test = info->test,
          .rate = positive(json.at("value").number(), "value", json.path),
          .sm_mhz = reading_at(json, "sm_mhz"),
          .power_w = reading_at(json, "power_w")};
}

// `label` is in lower case.
std::optional<Test> test_labelled(std::string_view label) {
  const auto has = [&](std::string_view part) { return contains(label, part); };
  if (label.starts_with("fp16")) return has("fp16 accum") ? Test::fp16_acc16 : Test::fp16;
  if (label.starts_with("fp8")) return has("fast") ? Test::fp8_fastacc : Test::fp8;
  if (label.starts_with("int8")) return has("col-major") ? Test::int8 : Test::int8_b_row_major;
  for (const Test test : {Test::fp64, Test::fp32, Test::tf32, Test::bf16, Test::dram}) {
    if (label.starts_with(name_of(test))) return test;
  }
  return std::nullopt;
}

// The whole number after `name`, as in "SMs=22".
std::optional<int> number_after(std::string_view name, const std::string& text) {
  if (!contains(text, name)) return std::nullopt;
  const long number = std::strtol(text.c_str() + text.find(name) + name.size(), nullptr, 10);
  return number > 0 && number < 1'000'000 ? std::optional(static_cast<int>(number)) : std::nullopt;
}

// The number before the unit that ends a field. nvidia-smi may have given none.
std::optional<double> reading_in(std::string_view field, std::string_view unit, NumberStyle& numbers,
                                 std::size_t line) {
  const std::vector<std::string> words = cells_of(field, ' ');
  if (words.size() != 2 || lower_case(words[1]) != unit) refuse_line(line, "the line is cut short at ", excerpt(field));
  if (!looks_like_number(words[0])) return std::nullopt;
  numbers.learn(words[0], line);
  return plausible(numbers.read(words[0], unit, line), unit, line);
}

// "FP16 matmul, FP32 accum, n=8192   35.10 TFLOPS |  1695 MHz |  70.0 W |  91.9% of full rate @ that clock"
probe::Measurement measurement_of(Test test, std::string_view text, NumberStyle& numbers, std::size_t line) {
  const std::string lower = lower_case(text);
  probe::Measurement one{.test = test, .size = number_after("n=", lower).value_or(0)};
  const std::vector<std::string_view> fields = split(text, '|');
  if (fields.size() == 1 && (contains(lower, "skipped") || contains(lower, "failed") || contains(lower, "error"))) {
    one.status = contains(lower, "skipped") ? probe::Status::skipped : probe::Status::failed;
    one.reason = limited(text, line, kLongestRemark);
    return one;
  }
  const std::vector<std::string> words = cells_of(fields[0], ' ');
  if (fields.size() < 3 || words.size() < 3) {
    refuse_line(line, "the line is cut short; it needs a rate, a clock and a power, parted by '|'");
  }
  require_unit(test, words.back(), line);
  const std::string& rate = words[words.size() - 2];
  numbers.learn(rate, line);
  one.rate = positive(numbers.read(rate, "the rate", line), "the rate", line);
  one.sm_mhz = reading_in(fields[1], "mhz", numbers, line);
  one.power_w = reading_in(fields[2], "w", numbers, line);
  return one;
}

}  // namespace

std::vector<probe::Record> gpubench_cards_from(const JsonView& file) {
  const auto meta = file.find("meta");
  const auto of_all = [&](const char* name) { return meta ? meta->text_at(name) : ""; };
  const auto [host, date, driver] = std::array{of_all("host"), of_all("date"), of_all("driver")};
  std::vector<probe::Record> cards;
  for (const JsonView& json : file.at("cards").elements()) {
    probe::Record& record = cards.emplace_back(record_for(json.at("id").text()));
    record.host = json.text_at("host", host);
    record.utc = json.text_at("date", date);
    record.card.driver = json.text_at("driver", driver);
    record.card.power_limit_w = reading_at(json, "power_limit_w");
    for (const JsonView& best : json.at("best").members()) {
      if (!best.value.is_null()) record.measurements.push_back(measurement_from(best));
    }
    std::ranges::sort(record.measurements, {}, &probe::Measurement::test);
  }
  if (cards.empty()) refuse_at(file.path, "there are no cards");
  return cards;
}

std::vector<probe::Record> gpubench_cards_from_log(std::string_view text) {
  constexpr std::string_view kHostMark = "──";
  std::vector<probe::Record> cards;
  std::size_t card_line = 0;
  std::string host;
  NumberStyle numbers;
  const auto finish_card = [&] {
    if (!cards.empty() && cards.back().measurements.empty())
      refuse_line(card_line, "no rates follow this card; the log may be cut short");
  };
  for (Lines lines(text); lines.advance();) {
    const std::string_view line = trimmed(lines.text());
    const std::string lower = lower_case(line);
    if (line.starts_with(kHostMark)) {
      host = shortened(trimmed(line.substr(kHostMark.size())), kLongestName);
    } else if (line.starts_with('#') && contains(line, "|") && contains(lower, "sms=")) {
      finish_card();
      card_line = lines.number();
      probe::Record& record = cards.emplace_back(record_for(limited(split(line.substr(1), '|').front(), card_line)));
      record.host = host;
      record.card.sm_count = number_after("sms=", lower);
      record.card.power_limit_w = number_after("power limit", lower);
      record.card.top_sm_mhz = number_after("max sm clock", lower);
    } else if (const std::optional<Test> test = test_labelled(lower); test && !cards.empty()) {
      cards.back().measurements.push_back(measurement_of(*test, line, numbers, lines.number()));
    }
  }
  finish_card();
  return cards;
}

}  // namespace ridgeline::report
