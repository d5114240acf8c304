ridgeline_find_sources(sources runtime .)
ridgeline_add_layer(ridgeline_runtime OBJECT ${sources})
target_link_libraries(ridgeline_runtime PUBLIC Threads::Threads CUDA::cudart_static ${CMAKE_DL_LIBS} ridgeline_nccl)
set_source_files_properties(names.cpp PROPERTIES COMPILE_DEFINITIONS RIDGELINE_VERSION="${PROJECT_VERSION}")
