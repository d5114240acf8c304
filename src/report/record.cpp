#include "report/record.h"

#include <fmt/chrono.h>
#include <cmath>
#include <ctime>
#include <nlohmann/json.hpp>

#include "report/strings.h"
#include "runtime/text.h"

namespace ridgeline::report {
namespace {

using Json = nlohmann::ordered_json;
using workloads::Status;

// Further digits are noise. JSON has no infinity, so that becomes null.
Json rounded(double value) { return std::isfinite(value) ? Json::parse(concat(value)) : Json(); }

Json json_of(const OtherLoad& load) {
  Json json = Json::object();
  if (load.busy_percent) json["busy_percent"] = *load.busy_percent;
  if (load.memory_bytes) json["memory_bytes"] = *load.memory_bytes;
  if (load.processes) json["processes"] = *load.processes;
  return json;
}

Json json_of(const Meta& meta) {
  Json json{{"device", meta.device},
            {"backend", meta.backend},
            {"utc", meta.utc},
            {"ridgeline", meta.ridgeline_version},
            {"commit", meta.commit}};
  if (!meta.cuda_driver.empty()) json["cuda_driver"] = meta.cuda_driver;
  json["peers"] = meta.peers;
  json["complete"] = meta.complete;
  if (meta.load_before != OtherLoad{}) json["load_before"] = json_of(meta.load_before);
  if (meta.load_after != OtherLoad{}) json["load_after"] = json_of(meta.load_after);
  if (!meta.throttled.empty()) json["throttled"] = meta.throttled;
  return json;
}

Json json_of(const workloads::Result& row) {
  Json options = Json::object();
  for (const auto& [name, value] : row.which.options) {
    options[name] = std::visit([](const auto& held) { return Json(held); }, value);
  }
  Json json{{"suite", row.which.suite},     {"op", row.which.op},     {"shape", row.which.shape},
            {"dtype", row.which.dtype},     {"options", options},     {"timing", row.timing_mode},
            {"cache", row.cache},           {"variant", row.variant}, {"kernel", row.kernel},
            {"status", name_of(row.status)}};
  if (row.status == Status::ok) {
    json["median_us"] = rounded(row.timing.median_us);
    json["spread"] = rounded(row.timing.spread);
    json["noisy"] = row.timing.noisy;
    json["samples"] = row.timing.samples;
    json["calls_per_sample"] = row.timing.calls_per_sample;
    if (row.timing.card.sm_mhz) json["sm_mhz"] = rounded(*row.timing.card.sm_mhz);
    if (row.timing.card.power_w) json["power_w"] = rounded(*row.timing.card.power_w);
  } else {
    json["reason"] = row.reason;
  }
  json["flops"] = std::llround(row.flops);
  json["bytes"] = std::llround(row.bytes);
  if (row.peak_bytes > 0) json["peak_bytes"] = std::llround(row.peak_bytes);
  if (row.was_checked()) {
    json["error"] = rounded(row.error);
    json["max_abs_error"] = rounded(row.max_abs_error);
  }
  return json;
}

std::string line_of(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace

std::string warning_of(const Meta& meta) {
  const bool shared = meta.load_before.is_busy() || meta.load_after.is_busy();
  return joined({meta.throttled.empty() ? "" : concat("THROTTLED CARD: ", printable(meta.throttled), '.'),
                 shared ? "SHARED CARD: another program was using it." : ""},
                " ");
}

std::string utc_now() { return fmt::format("{:%FT%TZ}", fmt::gmtime(std::time(nullptr))); }

std::string to_json(const Record& record) {
  std::string text = concat(R"({"format":"ridgeline-bench","version":1,)", "\n\"meta\":", line_of(json_of(record.meta)),
                            ",\n\"rows\":[");
  for (const workloads::Result& row : record.rows) {
    text += concat(&row == record.rows.data() ? "\n" : ",\n", line_of(json_of(row)));
  }
  return text + "\n]}\n";
}

std::string text_of(const OtherLoad& load) {
  std::vector<std::string> parts;
  if (load.busy_percent) parts.push_back(fmt::format("{:.0f}% busy", *load.busy_percent));
  if (load.memory_bytes) parts.push_back(fmt::format("{:.1f} GB", static_cast<double>(*load.memory_bytes) / 1e9));
  if (load.processes) parts.push_back(fmt::format("{} process{}", *load.processes, *load.processes == 1 ? "" : "es"));
  return parts.empty() ? "unknown" : fmt::to_string(fmt::join(parts, ", "));
}

}  // namespace ridgeline::report
