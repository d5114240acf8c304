ridgeline_add_layer(ridgeline_report STATIC output_file.cpp record.cpp summary.cpp table.cpp
  analysis.cpp cards.cpp cases.cpp comparison.cpp replacing.cpp strings.cpp trend.cpp
  charts/bars.cpp charts/canvas.cpp charts/plots.cpp charts/scale.cpp
  documents/document.cpp documents/fields.cpp documents/flat_exports.cpp documents/fleet_section.cpp documents/html.cpp
  documents/markdown.cpp documents/provider_section.cpp documents/run_charts.cpp documents/run_section.cpp
  documents/sections.cpp documents/tool_exports.cpp
  reading/cells.cpp reading/json.cpp reading/numbers.cpp reading/refusal.cpp reading/text_file.cpp
  importers/bench_record.cpp importers/gpubench.cpp importers/import.cpp
  importers/cutlass.cpp importers/derived_columns.cpp importers/exported_rates.cpp importers/grid.cpp
  importers/liger.cpp importers/nvbench.cpp importers/pandas.cpp importers/spellings.cpp
  importers/providers.cpp importers/roofline.cpp importers/tables.cpp importers/timings.cpp)
target_link_libraries(ridgeline_report PUBLIC ridgeline_workloads
  PRIVATE fmt::fmt-header-only nlohmann_json::nlohmann_json ridgeline_fccp ridgeline_rapidjson)
target_sources(ridgeline_report PRIVATE other_load.cpp)
ridgeline_find_sources(probe probe/record .)
target_sources(ridgeline_report PRIVATE ${probe})
# GCC 12 sees an overlap in `"text" + string` that is not there (its bug 105329).
target_compile_options(ridgeline_report PRIVATE -O2 $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)
