#include "report/documents/document.h"
#include "report/strings.h"
#include "runtime/collections.h"

namespace ridgeline::report {
namespace {

bool is_word(char c) { return is_letter(c) || is_digit(c); }

// Also keeps addresses from turning into links.
std::string escaped(std::string_view raw) {
  const std::string text = printable(raw);
  std::string result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    const bool within_word = i > 0 && is_word(text[i - 1]) && is_word(text[i + 1]);
    const bool links = (c == ':' && text[i + 1] == '/') ||
                       (c == '.' && lower_case(text.substr(i - std::min<std::size_t>(i, 3), 3)) == "www");
    if (c == '<') {
      result += "&lt;";
      continue;
    }
    if (contains("\\`*[]>|&#~$@", {&c, 1}) || (c == '_' && !within_word) || links) result += '\\';
    result += c;
  }
  return result;
}

void append_row(std::string& text, const Cells& cells) {
  for (const std::string& cell : cells) text.append("| ").append(escaped(cell)).append(cell.empty() ? "" : " ");
  text += "|\n";
}

void append_table(std::string& text, const Table& table) {
  if (table.folded) {
    text += "<details><summary>" + markup_escaped(table.caption) + "</summary>\n\n";
  } else if (!table.caption.empty()) {
    text += "**" + escaped(trimmed(table.caption)) + "**\n\n";
  }
  append_row(text, table.header);
  for (const char side : table.alignment) text += side == 'r' ? "|--:" : "|---";
  text += "|\n";
  for (const Cells& cells : table.rows) append_row(text, cells);
  if (table.folded) text += "\n</details>\n";
}

}  // namespace

Output markdown(const Document& document, const std::string& stem) {
  Output output;
  std::string& text = output.text;
  for (const Section& section : document) {
    text += (text.empty() ? "## " : "\n## ") + escaped(section.title) + '\n';
    const auto text_of = [](const auto& fact) { return "**" + fact.first + ":** " + escaped(fact.second); };
    if (!section.facts.empty()) text += '\n' + joined(transformed(section.facts, text_of), " · ") + '\n';
    for (const Block& block : section.blocks) {
      text += '\n';
      if (const auto* paragraph = std::get_if<std::string>(&block)) text += escaped(*paragraph) + '\n';
      if (const auto* table = std::get_if<Table>(&block)) append_table(text, *table);
      if (const auto* chart = std::get_if<Chart>(&block)) {
        attach(output, stem + '-' + chart->name, ".svg", svg_file(*chart));
        text += "![" + escaped(chart->title) + "](" + output.attachments.back().name + ")\n";
      }
    }
  }
  return output;
}

}  // namespace ridgeline::report
