#include "report/documents/document.h"

#include <algorithm>

#include "report/strings.h"
#include "runtime/collections.h"

namespace ridgeline::report {
namespace {

std::string text_of(const Table& table) {
  std::vector<Cells> lines{table.header};
  lines.insert(lines.end(), table.rows.begin(), table.rows.end());
  for (Cells& cells : lines) std::ranges::transform(cells, cells.begin(), printable);
  return (table.caption.empty() ? "" : printable(table.caption) + '\n') + aligned(lines, table.alignment);
}

}  // namespace

void Section::add(Table table) {
  if (table.rows.empty()) return;
  for (auto column = std::ssize(table.header) - 1; column >= 0; --column) {
    if (!std::ranges::all_of(table.rows, [&](const Cells& cells) { return cells[column].empty(); })) continue;
    table.header.erase(table.header.begin() + column);
    table.alignment.erase(column, 1);
    for (Cells& cells : table.rows) cells.erase(cells.begin() + column);
  }
  blocks.emplace_back(std::move(table));
}

std::string terminal_text(const Document& document) {
  std::string text;
  for (const Section& section : document) {
    text += (text.empty() ? "== " : "\n== ") + printable(section.title) + '\n';
    const auto cells_of = [](const auto& fact) { return Cells{fact.first + ':', printable(fact.second)}; };
    text += aligned(transformed(section.facts, cells_of), "ll");
    for (const Block& block : section.blocks) {
      if (const auto* paragraph = std::get_if<std::string>(&block)) text += '\n' + printable(*paragraph) + '\n';
      if (const auto* table = std::get_if<Table>(&block)) text += '\n' + text_of(*table);
    }
  }
  return text;
}

void attach(Output& output, const std::string& wanted_stem, std::string_view extension, std::string text) {
  constexpr std::size_t kLongestStem = 120;
  const std::string stem = slug(wanted_stem).substr(0, kLongestStem);
  std::string name = stem + std::string(extension);
  for (int number = 2; std::ranges::count(output.attachments, name, &Attachment::name) > 0; ++number) {
    name = stem + '-' + std::to_string(number) + std::string(extension);
  }
  output.attachments.push_back({name, std::move(text)});
}

}  // namespace ridgeline::report
