ridgeline_find_sources(sources report .)
ridgeline_find_sources(probe probe/record .)
ridgeline_add_layer(ridgeline_report STATIC ${sources} ${probe})
target_link_libraries(ridgeline_report PUBLIC ridgeline_workloads
  PRIVATE nlohmann_json::nlohmann_json ridgeline_fccp ridgeline_rapidjson)
# GCC 12 sees an overlap in `"text" + string` that is not there (its bug 105329).
target_compile_options(ridgeline_report PRIVATE -O2 $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)
