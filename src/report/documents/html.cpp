#include <fmt/format.h>

#include "report/documents/document.h"

namespace ridgeline::report {
namespace {

// The policy forbids scripts and requests, of which the page needs neither.
constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Ridgeline report</title>
<style>
:root{color-scheme:light dark;--paper:#fff;--ink:#1f2328;--faint:#59636e;--rule:#d8dee4;--tint:#f3f5f8;--link:#0a62a9}
@media(prefers-color-scheme:dark){
:root{--paper:#0d1117;--ink:#e6edf3;--faint:#9ba5b0;--rule:#30363d;--tint:#171d25;--link:#6cb8f0}}
body{max-width:920px;margin:0 auto;padding:24px 16px 64px;background:var(--paper);color:var(--ink);
font:14px/1.5 -apple-system,"Segoe UI",Helvetica,Arial,"Liberation Sans",sans-serif;overflow-wrap:break-word}
h1{font-size:26px;margin:8px 0 16px}h2{font-size:20px;margin:0 0 12px}h3{font-size:14px;margin:20px 0 4px}
section{margin-top:36px;padding-top:24px;border-top:1px solid var(--rule)}
a{color:var(--link);text-decoration:none}a:hover{text-decoration:underline}nav ol{columns:2 300px;gap:48px;margin:0}
dl{display:flex;flex-wrap:wrap;gap:8px 28px;margin:0 0 16px;padding:12px 16px;background:var(--tint);border-radius:6px}
dl div{min-width:0}dt{font-size:12px;color:var(--faint)}dd{margin:0}
.wide{overflow-x:auto;margin:4px 0 16px}figure{margin:16px 0;overflow-x:auto}
svg{display:block;width:100%;min-width:660px;height:auto;box-sizing:border-box;border:1px solid var(--rule);
border-radius:6px}
table{border-collapse:collapse;font-size:13px;font-variant-numeric:tabular-nums}
th,td{padding:3px 10px;text-align:left;vertical-align:top;border-bottom:1px solid var(--rule)}
th{color:var(--faint);font-weight:600}.r{text-align:right}td:not(:last-child){white-space:nowrap}tbody tr:hover{background:var(--tint)}
td:last-child:not(.r){min-width:14em}summary{cursor:pointer;padding:3px 0;color:var(--link)}
)";

void append_row(std::string& page, const Table& table, const Cells& cells, std::string_view element) {
  page += "<tr>";
  for (std::size_t i = 0; i < cells.size(); ++i) {
    page += fmt::format("<{0}{1}>{2}</{0}>", element, table.alignment[i] == 'r' ? " class=\"r\"" : "",
                        markup_escaped(cells[i]));
  }
  page += "</tr>\n";
}

void append_table(std::string& page, const Table& table) {
  if (table.folded) page += "<details>";
  if (!table.caption.empty())
    page += fmt::format("<{0}>{1}</{0}>", table.folded ? "summary" : "h3", markup_escaped(table.caption));
  page += "<div class=\"wide\"><table><thead>\n";
  append_row(page, table, table.header, "th");
  page += "</thead><tbody>\n";
  for (const Cells& cells : table.rows) append_row(page, table, cells, "td");
  page += table.folded ? "</tbody></table></div></details>" : "</tbody></table></div>";
}

void append_section(std::string& page, const Section& section, std::size_t number) {
  page += fmt::format("<section id=\"s{}\">\n<h2>{}</h2>", number, markup_escaped(section.title));
  if (!section.facts.empty()) page += "\n<dl>";
  for (const auto& [name, value] : section.facts) {
    page += fmt::format("<div><dt>{}</dt><dd>{}</dd></div>", markup_escaped(name), markup_escaped(value));
  }
  if (!section.facts.empty()) page += "</dl>";
  for (const Block& block : section.blocks) {
    page += '\n';
    if (const auto* paragraph = std::get_if<std::string>(&block)) page += "<p>" + markup_escaped(*paragraph) + "</p>";
    if (const auto* table = std::get_if<Table>(&block)) append_table(page, *table);
    if (const auto* chart = std::get_if<Chart>(&block)) page.append("<figure>").append(chart->svg).append("</figure>");
  }
  page += "\n</section>\n";
}

}  // namespace

std::string html_page(const Document& document) {
  std::string page(kHead);
  page.append(chart_style()).append("</style>\n</head>\n<body>\n<h1>Ridgeline report</h1>\n");
  if (document.size() > 1) {
    page += "<nav><ol>\n";
    for (std::size_t i = 0; i < document.size(); ++i) {
      page += fmt::format("<li><a href=\"#s{}\">{}</a></li>\n", i + 1, markup_escaped(document[i].title));
    }
    page += "</ol></nav>\n";
  }
  for (std::size_t i = 0; i < document.size(); ++i) append_section(page, document[i], i + 1);
  return page.append("</body>\n</html>\n");
}

}  // namespace ridgeline::report
