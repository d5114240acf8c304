#include <algorithm>
#include <limits>

#include "report/importers/formats.h"
#include "report/strings.h"

namespace ridgeline::report {
namespace {

using Kind = JsonValue::Kind;
using workloads::Status;

int count_at(const JsonValue& object, std::string_view name) {
  return static_cast<int>(std::min<double>(object.amount_at(name), std::numeric_limits<int>::max()));
}

OtherLoad load_from(const JsonValue* json) {
  OtherLoad load;
  if (json == nullptr) return load;
  if (json->find("busy_percent") != nullptr) load.busy_percent = json->amount_at("busy_percent");
  if (const JsonValue* memory = json->find("memory_bytes")) load.memory_bytes = memory->whole();
  if (json->find("processes") != nullptr) load.processes = count_at(*json, "processes");
  return load;
}

workloads::Options options_from(const JsonValue& json) {
  workloads::Options options;
  for (const JsonValue& option : json.members()) {
    if (option.kind == Kind::null) continue;
    workloads::OptionValue& value = options[limited(option.key, option.line)];
    if (option.kind == Kind::boolean) {
      value = option.flag();
    } else if (option.kind != Kind::number) {
      value = option.text();
    } else if (const std::string digits = exact(option.number()); digits.find_first_of(".e") != std::string::npos) {
      value = digits;
    } else {
      value = option.whole();
    }
  }
  return options;
}

// The writer turns what is not finite into null, and leaves out what was not checked.
double error_at(const JsonValue& row, std::string_view name) {
  if (const JsonValue* error = row.find(name)) return error->number();
  const bool is_null = std::ranges::count(row.members(), name, &JsonValue::key) > 0;
  return is_null ? std::numeric_limits<double>::infinity() : kUnknownError;
}

}  // namespace

void require_version_one(const JsonValue& file) {
  const JsonValue& version = file.at("version");
  if (version.whole() == 1) return;
  refuse_line(version.line, "the file has version ", version.whole(), ", and this Ridgeline reads version 1",
              version.whole() > 1 ? "; use a newer Ridgeline" : "");
}

Status status_named(std::string_view name, std::size_t line) {
  const auto* const found = std::ranges::find(kStatusNames, lower_case(name));
  if (found == kStatusNames.end()) refuse_line(line, "the status is ", excerpt(name), ", not ok, wrong or skipped");
  return static_cast<Status>(found - kStatusNames.begin());
}

Meta bench_meta_from(const JsonValue& json) {
  Meta meta{json.text_at("device"),    json.text_at("backend"), json.text_at("utc"),
            json.text_at("ridgeline"), json.text_at("commit"),  json.text_at("cuda_driver")};
  if (const JsonValue* peers = json.find("peers")) {
    for (const JsonValue& peer : peers->members()) meta.peers[limited(peer.key, peer.line)] = peer.text();
  }
  const JsonValue* complete = json.find("complete");
  meta.complete = complete == nullptr || complete->flag();
  meta.load_before = load_from(json.find("load_before"));
  meta.load_after = load_from(json.find("load_after"));
  meta.throttled = json.text_at("throttled");
  return meta;
}

workloads::Result bench_row_from(const JsonValue& json) {
  workloads::Result row{{json.text_at("suite"), json.at("op").text(), {}, json.at("dtype").text()},
                        json.text_at("timing"),
                        json.text_at("cache"),
                        json.at("variant").text(),
                        json.text_at("kernel", kLongestRemark)};
  const JsonValue& shape = json.at("shape");
  if (shape.elements().size() > kMostExtents) refuse_line(shape.line, "a shape has at most ", kMostExtents, " extents");
  for (const JsonValue& extent : shape.elements()) {
    plausible(extent.number(), "an extent", extent.line);
    row.which.shape.push_back(extent.whole());
  }
  if (const JsonValue* options = json.find("options")) row.which.options = options_from(*options);
  row.status = status_named(json.at("status").text(), json.at("status").line);
  if (row.status == Status::ok) {
    const JsonValue& median = json.at("median_us");
    const JsonValue* noisy = json.find("noisy");
    row.timing = {positive(median.number(), "median_us", median.line), json.amount_at("spread"),
                  count_at(json, "samples"), count_at(json, "calls_per_sample"), noisy != nullptr && noisy->flag()};
    if (json.find("sm_mhz") != nullptr) row.timing.card.sm_mhz = json.amount_at("sm_mhz");
    if (json.find("power_w") != nullptr) row.timing.card.power_w = json.amount_at("power_w");
  } else {
    row.reason = json.text_at("reason", kLongestRemark);
  }
  row.flops = json.amount_at("flops");
  row.bytes = json.amount_at("bytes");
  row.peak_bytes = json.amount_at("peak_bytes");
  row.error = error_at(json, "error");
  row.max_abs_error = error_at(json, "max_abs_error");
  return row;
}

}  // namespace ridgeline::report
