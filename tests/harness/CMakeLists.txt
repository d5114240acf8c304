target_sources(ridgeline_tests PRIVATE
  bench_test.cpp cublaslt_test.cpp rig_test.cpp sampler_test.cpp selection_test.cpp workload_test.cpp)
target_link_libraries(ridgeline_tests PRIVATE ridgeline_harness)
