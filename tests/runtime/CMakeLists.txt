target_sources(ridgeline_tests PRIVATE
  arguments_test.cpp capture_test.cpp kernel_table_test.cpp names_test.cpp overlap_test.cpp parallel_test.cpp
  support_test.cpp tensor_test.cpp)
