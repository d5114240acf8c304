ridgeline_add_layer(ridgeline_core OBJECT names.cpp overlap.cpp parallel.cpp support.cpp tensor.cpp)
target_link_libraries(ridgeline_core PUBLIC Threads::Threads)
set_source_files_properties(names.cpp PROPERTIES COMPILE_DEFINITIONS RIDGELINE_VERSION="${PROJECT_VERSION}")
