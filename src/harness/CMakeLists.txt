ridgeline_find_sources(sources harness/workloads .)
ridgeline_find_sources(checks ops /check/)
ridgeline_add_layer(ridgeline_workloads STATIC ${sources} ${checks})
target_link_libraries(ridgeline_workloads PUBLIC ridgeline_internal fmt::fmt-header-only)

ridgeline_find_sources(sources harness . ^workloads/)
ridgeline_find_sources(probe probe/measure .)
ridgeline_add_layer(ridgeline_harness STATIC ${sources} ${probe})
target_link_libraries(ridgeline_harness PUBLIC ridgeline_report ridgeline_nvml)
