#include "probe/record/json.h"

#include <algorithm>
#include <cmath>
#include <concepts>
#include <limits>
#include <nlohmann/json.hpp>

#include "probe/record/rates.h"
#include "probe/record/verdict.h"
#include "report/strings.h"
#include "ridgeline/error.h"
#include "runtime/collections.h"
#include "runtime/text.h"

namespace ridgeline::probe {
namespace {

using nlohmann::json;
using nlohmann::ordered_json;

constexpr int kVersion = 1;

// Each struct's fields are listed once, for the writer and the reader alike.
template <class Object, class Plain>
concept Is = std::same_as<std::remove_const_t<Object>, Plain>;

// Those that may be left out, and are stored under their members' names.
#define RIDGELINE_FIELD(member) visit(#member, object.member);
#define RIDGELINE_FIELDS(...) NLOHMANN_JSON_PASTE(RIDGELINE_FIELD, __VA_ARGS__)

void fields(Is<Card> auto& object, auto& visit) {
  visit.required("index", object.index);
  RIDGELINE_FIELDS(name, uuid, pci_bus_id, compute_capability, sm_count, memory_bytes, memory_mhz, memory_bus_bits,
                   cuda_driver, driver, top_sm_mhz, power_limit_w, default_power_limit_w, ecc_enabled,
                   uncorrected_errors, remapped_rows, remapping_pending, remapping_failed, pcie_generation,
                   top_pcie_generation, pcie_lanes, top_pcie_lanes, lost, unknown)
}

void fields(Is<report::OtherLoad> auto& object, auto& visit) { RIDGELINE_FIELDS(busy_percent, memory_bytes, processes) }

void fields(Is<Measurement> auto& object, auto& visit) {
  visit.required("test", object.test);
  visit.required("size", object.size);
  visit.required("status", object.status);
  RIDGELINE_FIELDS(reason, implementation, detail, caveat, rate, seconds, sm_mhz, power_w, temperature_c, throttle,
                   error)
}

void fields(Is<Reference> auto& object, auto& visit) {
  visit.required("model", object.model);
  visit.required("source", object.source);
  visit.required("rates", object.rates);
  RIDGELINE_FIELDS(by_ridgeline)
}

void fields(Is<Record> auto& object, auto& visit) {
  visit.required("host", object.host);
  visit.required("utc", object.utc);
  visit("ridgeline", object.ridgeline_version);
  RIDGELINE_FIELDS(commit)
  visit("cublaslt", object.cublaslt_version);
  RIDGELINE_FIELDS(price_per_hour, stopped)
  visit.required("card", object.card);
  RIDGELINE_FIELDS(load_before, load_after, reference)
  visit.required("measurements", object.measurements);
  RIDGELINE_FIELDS(soak)
}

class Writer {
 public:
  template <class Value>
  static ordered_json json_of(const Value& value) {
    if constexpr (std::is_same_v<Value, double>) {
      return std::isfinite(value) ? ordered_json::parse(concat(value)) : ordered_json();  // further digits are noise
    } else if constexpr (std::is_enum_v<Value>) {
      return name_of(value);
    } else if constexpr (requires { value.has_value(); }) {
      return value ? json_of(*value) : ordered_json();
    } else if constexpr (std::is_same_v<Value, std::map<Test, double>>) {
      ordered_json object = ordered_json::object();
      for (const auto& [test, rate] : value) object[std::string(name_of(test))] = json_of(rate);
      return object;
    } else if constexpr (std::is_constructible_v<ordered_json, Value> && !std::is_same_v<Value, std::vector<Test>>) {
      return value;
    } else if constexpr (requires { value.size(); }) {
      return transformed(value, json_of<typename Value::value_type>);
    } else {
      Writer writer;
      fields(value, writer);
      return writer.object_;
    }
  }

  void required(const char* name, const auto& value) { object_[name] = json_of(value); }

  template <class Value>
  void operator()(const char* name, const Value& value) {
    if (value != Value{}) required(name, value);
  }

 private:
  ordered_json object_ = ordered_json::object();
};

class Reader {
 public:
  Reader(const json& value, std::string path) : value_(value), path_(std::move(path)) {}

  void required(const char* name, auto& value) const {
    require(value_.is_object(), "be an object");
    require(value_.contains(name), std::string("have the field ") + name);
    member(name).read(value);
  }

  void operator()(const char* name, auto& value) const {
    require(value_.is_object(), "be an object");
    if (value_.contains(name) && !value_[name].is_null()) member(name).read(value);
  }

 private:
  Reader member(const std::string& name) const { return {value_[name], path_.empty() ? name : path_ + '.' + name}; }

  void require(bool holds, std::string_view what) const {
    if (!holds) fail<InvalidArgument>(path_.empty() ? "a probe file" : path_, " must ", what);
  }

  std::size_t position_of(const std::string& name, const auto& choices, auto projection) const {
    const auto found = std::ranges::find(choices, name, projection);
    if (found == choices.end()) {
      fail<InvalidArgument>(path_, " has a name that this version does not know, ",
                            json(name.substr(0, 40)).dump(-1, ' ', true, json::error_handler_t::replace));
    }
    return static_cast<std::size_t>(found - choices.begin());
  }

  const std::string& text() const {
    require(value_.is_string(), "be text");
    return value_.get_ref<const std::string&>();
  }

  void read(std::string& value) const { value = text(); }
  void read(Test& test) const { test = kTests.at(position_of(text(), kTests, &TestInfo::name)).test; }
  void read(Status& status) const { status = static_cast<Status>(position_of(text(), kStatusNames, std::identity())); }

  void read(bool& value) const {
    require(value_.is_boolean(), "be true or false");
    value = value_.get<bool>();
  }

  // The range keeps every ratio of two of them finite.
  void read(double& value) const {
    value = value_.is_number() ? value_.get<double>() : -1;
    require(value == 0 || (value >= 1e-100 && value <= 1e100), "be zero, or a number from 1e-100 to 1e100");
  }

  template <std::signed_integral Integer>
  void read(Integer& value) const {
    // Other tools write 132 back as 132.0.
    constexpr double kLargest = std::min<double>(std::numeric_limits<Integer>::max(), 0x1p53);
    const double number = value_.is_number() ? value_.get<double>() : -1;
    require(number >= 0 && number <= kLargest && number == std::floor(number),
            "be a whole number, neither negative nor huge");
    value = static_cast<Integer>(number);
  }

  template <class Value>
  void read(std::optional<Value>& value) const {
    read(value.emplace());
  }

  template <class Value>
  void read(std::vector<Value>& values) const {
    require(value_.is_array(), "be a list");
    for (std::size_t i = 0; i < value_.size(); ++i)
      Reader(value_[i], path_ + '[' + std::to_string(i) + ']').read(values.emplace_back());
  }

  void read(std::map<std::string, std::string>& values) const {
    require(value_.is_object(), "be an object");
    for (const auto& item : value_.items()) Reader(item.value(), path_ + ".*").read(values[item.key()]);
  }

  void read(std::map<Test, double>& rates) const {
    require(value_.is_object(), "be an object");
    for (const auto& item : value_.items()) {
      double& rate = rates[kTests.at(position_of(item.key(), kTests, &TestInfo::name)).test];
      member(item.key()).read(rate);
      member(item.key()).require(rate > 0, "be above zero");
    }
  }

  void read(Measurement& one) const {
    fields(one, *this);
    require(one.status == Status::ok ? one.rate > 0.0 : !one.rate, "have a rate above zero if ok, and else none");
  }

  template <class Object>
    requires std::is_class_v<Object>
  void read(Object& object) const {
    fields(object, *this);
  }

  const json& value_;
  std::string path_;  // empty for the whole file
};

void add_derived(ordered_json& list, const std::vector<Measurement>& measurements, const Record& record) {
  for (std::size_t i = 0; i < measurements.size(); ++i) {
    const Measurement& one = measurements[i];
    if (!one.rate) continue;
    const auto add = [&](const char* name, std::optional<double> value) {
      if (value) list[i][name] = Writer::json_of(*value);
    };
    list[i]["unit"] = info_of(one.test).unit;
    add("rate_per_watt", rate_per_watt(one));
    add("percent_of_full_rate", percent_of_full_rate(record.card, one));
    add("percent_of_healthy", percent_of_healthy(record, one));
  }
}

ordered_json json_of(const Record& record) {
  const Verdict verdict = judge(record);
  ordered_json card{{"verdict", name_of(verdict.outcome)}, {"reasons", verdict.reasons}, {"notes", verdict.notes}};
  card.update(Writer::json_of(record));
  add_derived(card["measurements"], record.measurements, record);
  if (!record.soak.empty()) add_derived(card["soak"], record.soak, record);
  return card;
}

std::string line_of(const ordered_json& value) { return value.dump(-1, ' ', false, json::error_handler_t::replace); }

// A line for each field, and for each item of a list, so that two records compare well as text.
std::string lines_of(const ordered_json& card) {
  std::vector<std::string> fields;
  for (const auto& [name, value] : card.items()) {
    const bool is_list = value.is_array() && !value.empty();
    fields.push_back(concat(
        '"', name,
        "\":", is_list ? concat("[\n", report::joined(transformed(value, line_of), ",\n"), ']') : line_of(value)));
  }
  return concat('{', report::joined(fields, ",\n"), '}');
}

}  // namespace

std::string to_json(std::span<const Record> records) {
  std::string text = concat(R"({"format":")", kFormat, R"(","version":)", kVersion, R"(,"cards":[)");
  for (const Record& record : records) text += (&record == records.data() ? "\n" : ",\n") + lines_of(json_of(record));
  return text + "\n]}\n";
}

std::vector<Record> records_from(const json& file) {
  const Reader reader(file, "");
  std::string format;
  reader.required("format", format);
  if (format != kFormat) fail<InvalidArgument>("its format is not ", kFormat);
  int version = 0;
  reader.required("version", version);
  if (version != kVersion) {
    fail<InvalidArgument>("it has version ", version, ", and this Ridgeline reads version ", kVersion,
                          version > kVersion ? "; use a newer one" : "");
  }
  std::vector<Record> records;
  reader.required("cards", records);
  if (records.empty()) fail<InvalidArgument>("it holds no card");
  return records;
}

}  // namespace ridgeline::probe
