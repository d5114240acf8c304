#include <algorithm>
#include <limits>

#include "report/importers/formats.h"
#include "report/strings.h"

namespace ridgeline::report {
namespace {

using workloads::Status;

int count_at(const JsonView& object, std::string_view name) {
  return static_cast<int>(std::min<double>(object.amount_at(name), std::numeric_limits<int>::max()));
}

OtherLoad load_from(const std::optional<JsonView>& json) {
  OtherLoad load;
  if (!json) return load;
  if (json->find("busy_percent")) load.busy_percent = json->amount_at("busy_percent");
  if (const auto memory = json->find("memory_bytes")) load.memory_bytes = memory->whole();
  if (json->find("processes")) load.processes = count_at(*json, "processes");
  return load;
}

workloads::Options options_from(const JsonView& json) {
  workloads::Options options;
  for (const JsonView& option : json.members()) {
    if (option.value.is_null()) continue;
    workloads::OptionValue& value = options[limited(option.key, option.path)];
    if (option.value.is_boolean()) {
      value = option.flag();
    } else if (!option.value.is_number()) {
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
double error_at(const JsonView& row, const char* name) {
  if (const auto error = row.find(name)) return error->number();
  return row.value.contains(name) ? std::numeric_limits<double>::infinity() : kUnknownError;
}

}  // namespace

void require_version_one(const JsonView& file) {
  const std::int64_t version = file.at("version").whole();
  if (version == 1) return;
  refuse_at(file.path, "the file has version ", version, ", and this Ridgeline reads version 1",
            version > 1 ? "; use a newer Ridgeline" : "");
}

Status status_named(std::string_view name, Place place) {
  const auto* const found = std::ranges::find(kStatusNames, lower_case(name));
  if (found == kStatusNames.end()) refuse_at(place, "the status is ", excerpt(name), ", not ok, wrong or skipped");
  return static_cast<Status>(found - kStatusNames.begin());
}

Meta bench_meta_from(const JsonView& json) {
  Meta meta{json.text_at("device"),    json.text_at("backend"), json.text_at("utc"),
            json.text_at("ridgeline"), json.text_at("commit"),  json.text_at("cuda_driver")};
  if (const auto peers = json.find("peers")) {
    for (const JsonView& peer : peers->members()) meta.peers[limited(peer.key, peer.path)] = peer.text();
  }
  const auto complete = json.find("complete");
  meta.complete = !complete || complete->flag();
  meta.load_before = load_from(json.find("load_before"));
  meta.load_after = load_from(json.find("load_after"));
  meta.throttled = json.text_at("throttled");
  return meta;
}

workloads::Result bench_row_from(const JsonView& json) {
  workloads::Result row{{json.text_at("suite"), json.at("op").text(), {}, json.at("dtype").text()},
                        json.text_at("timing"),
                        json.text_at("cache"),
                        json.at("variant").text(),
                        json.text_at("kernel", "", kLongestRemark)};
  const std::vector<JsonView> shape = json.at("shape").elements();
  if (shape.size() > kMostExtents) refuse_at(json.path, "a shape has at most ", kMostExtents, " extents");
  for (const JsonView& extent : shape) {
    plausible(extent.number(), "an extent", extent.path);
    row.which.shape.push_back(extent.whole());
  }
  if (const auto options = json.find("options")) row.which.options = options_from(*options);
  row.status = status_named(json.at("status").text(), json.path);
  if (row.status == Status::ok) {
    const auto noisy = json.find("noisy");
    row.timing = {positive(json.at("median_us").number(), "median_us", json.path), json.amount_at("spread"),
                  count_at(json, "samples"), count_at(json, "calls_per_sample"), noisy && noisy->flag()};
    if (json.find("sm_mhz")) row.timing.card.sm_mhz = json.amount_at("sm_mhz");
    if (json.find("power_w")) row.timing.card.power_w = json.amount_at("power_w");
  } else {
    row.reason = json.text_at("reason", "", kLongestRemark);
  }
  row.flops = json.amount_at("flops");
  row.bytes = json.amount_at("bytes");
  row.peak_bytes = json.amount_at("peak_bytes");
  row.error = error_at(json, "error");
  row.max_abs_error = error_at(json, "max_abs_error");
  return row;
}

}  // namespace ridgeline::report
