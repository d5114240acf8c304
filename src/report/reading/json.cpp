#include "report/reading/json.h"

#include <algorithm>

#include "report/strings.h"

namespace ridgeline::report {
namespace {

using nlohmann::json;

constexpr std::size_t kDeepestNesting = 32;
constexpr std::size_t kMostValues = 2'000'000;

bool same_key(std::string_view a, std::string_view b) {
  return std::ranges::equal(a, b, [](char x, char y) { return x == y || (is_letter(x) && (x ^ y) == ('a' ^ 'A')); });
}

std::string path_to(const std::string& parent, std::size_t index) { return parent + '[' + std::to_string(index) + ']'; }
std::string path_to(const std::string& parent, std::string_view key) {
  return (parent.empty() ? "" : parent + '.') + shortened(printable(key.substr(0, 400)), 60);
}

const json& require(const JsonView& view, bool holds, const char* kind) {
  if (!holds) refuse_at(view.path, "it must be ", kind, ", but its type is ", view.value.type_name());
  return view.value;
}

// Takes the parser's events. json::parse has no limits, and with a callback it takes quadratic time on a list of
// objects.
class Builder {
 public:
  Builder(std::string_view text, json& root, const std::function<void(const JsonView&)>& take_row)
      : text_(text), root_(root), take_row_(take_row) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*digits*/) { return add(value); }
  bool string(const std::string& value) { return add(value); }
  static bool binary(const json::binary_t& /*bytes*/) { return false; }
  bool start_object(std::size_t /*size*/) { return add(json::object()); }
  bool start_array(std::size_t /*size*/) { return add(json::array()); }
  bool end_object() { return end_array(); }
  bool end_array() {
    open_.pop_back();
    return hand_over_row();
  }
  bool key(const std::string& name) {
    if (open_.back().value->contains(name)) refuse_at(open_.back().path, excerpt(name), " is given twice");
    key_ = name;
    return true;
  }
  bool parse_error(std::size_t position, const std::string& token, const std::exception& error) const {
    const std::string_view what = error.what();
    const std::string_view read = text_.substr(0, position);
    // The last character read is left out: after a number it is the next one, which may end the line.
    const std::size_t line = 1 + std::ranges::count(read.substr(0, read.size() - 1), '\n');
    const bool ends_within_token = trimmed(text_.substr(read.size())).empty() && !trimmed(token).ends_with('}');
    if (!open_.empty() && (ends_within_token || contains(what, "unexpected end of input"))) {
      refuse_line(line, "the JSON is cut short");
    }
    const std::size_t cause = what.find(" - ");
    refuse_line(line, "this is not valid JSON: ",
                shortened(printable(what.substr(cause == what.npos ? what.find(' ') + 1 : cause + 3, 400)), 120));
  }

 private:
  struct Open {
    json* value;
    std::string path;
  };

  bool in_rows() const { return open_.size() == 2 && open_[1].value->is_array() && same_key(open_[1].path, "rows"); }

  std::string next_path() const {
    if (open_.empty()) return "";
    const auto& [parent, path] = open_.back();
    return parent->is_array() ? path_to(path, in_rows() ? rows_taken_ : parent->size()) : path_to(path, key_);
  }

  bool add(json value) {
    if (in_rows()) held_before_row_ = held_;
    if (++held_ > kMostValues) refuse_at(next_path(), "there are more values than the limit of ", kMostValues);
    std::string path = value.is_structured() ? next_path() : "";
    json* parent = open_.empty() ? nullptr : open_.back().value;
    json& added = parent == nullptr ? root_ : parent->is_array() ? parent->emplace_back() : (*parent)[key_];
    added = std::move(value);
    if (!added.is_structured()) return hand_over_row();
    if (open_.size() == kDeepestNesting) refuse_at(path, "it nests deeper than the limit of ", kDeepestNesting);
    open_.push_back({&added, std::move(path)});
    return true;
  }

  bool hand_over_row() {
    if (!in_rows()) return true;
    take_row_({open_.back().value->back(), next_path()});
    open_.back().value->clear();
    held_ = held_before_row_;
    ++rows_taken_;
    return true;
  }

  std::string_view text_;
  json& root_;
  const std::function<void(const JsonView&)>& take_row_;
  std::vector<Open> open_;
  std::string key_;
  std::size_t held_ = 0;
  std::size_t held_before_row_ = 0;
  std::size_t rows_taken_ = 0;
};

}  // namespace

std::optional<JsonView> JsonView::find(std::string_view name) const {
  std::optional<JsonView> found;
  for (const auto& [own, member] : require(*this, value.is_object(), "an object").get_ref<const json::object_t&>()) {
    if (!same_key(own, name) || member.is_null()) continue;
    if (found) refuse_at(path, excerpt(own), " is given twice");
    found.emplace(JsonView{member, path_to(path, own), own});
  }
  return found;
}

JsonView JsonView::at(std::string_view name) const {
  std::optional<JsonView> member = find(name);
  if (!member) refuse_at(path, "'", name, "' is missing or null");
  return std::move(*member);
}

bool JsonView::flag() const { return require(*this, value.is_boolean(), "true or false").get<bool>(); }
double JsonView::number() const { return require(*this, value.is_number(), "a number").get<double>(); }
std::string JsonView::text(std::size_t longest) const {
  return limited(trimmed(require(*this, value.is_string(), "a string").get_ref<const std::string&>()), path, longest);
}

std::vector<JsonView> JsonView::elements() const {
  std::vector<JsonView> all;
  for (const json& one : require(*this, value.is_array(), "an array")) all.push_back({one, path_to(path, all.size())});
  return all;
}

std::vector<JsonView> JsonView::members() const {
  std::vector<JsonView> all;
  for (const auto& [own, member] : require(*this, value.is_object(), "an object").get_ref<const json::object_t&>()) {
    all.push_back({member, path_to(path, own), own});
  }
  return all;
}

std::string JsonView::text_at(std::string_view name, const std::string& otherwise, std::size_t longest) const {
  const std::optional<JsonView> member = find(name);
  return member ? member->text(longest) : otherwise;
}

double JsonView::amount_at(std::string_view name) const {
  const std::optional<JsonView> member = find(name);
  return member ? plausible(member->number(), name, path) : 0;
}

json parse_json(std::string_view text, const std::function<void(const JsonView&)>& take_row) {
  json root;
  Builder builder(text, root, take_row);
  json::sax_parse(text, &builder, json::input_format_t::json, /*strict=*/true, /*ignore_comments=*/true);
  return root;
}

}  // namespace ridgeline::report
