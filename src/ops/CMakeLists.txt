# An op's checks, tests and binding belong to other targets.
set(hopper_only "/sm90/.*[.]cu$")
ridgeline_find_sources(sources ops . ${hopper_only} /check/ /test/ "/binding[.]cpp$")
ridgeline_add_layer(ridgeline_ops OBJECT ${sources})
target_link_libraries(ridgeline_ops PUBLIC ridgeline_runtime)

# These compile for 9.0a whatever else is built.
ridgeline_find_sources(sources ops ${hopper_only})
ridgeline_add_layer(ridgeline_ops_sm90 OBJECT ${sources})
target_link_libraries(ridgeline_ops_sm90 PUBLIC ridgeline_runtime)
set_target_properties(ridgeline_ops_sm90 PROPERTIES CUDA_ARCHITECTURES 90a-real)
