target_sources(ridgeline_tests PRIVATE arguments_test.cpp huge_test.cpp process_ranks.cpp properties_test.cpp
  ranks_test.cpp route_test.cpp suite_test.cpp schedule_test.cpp values_test.cpp)
target_link_libraries(ridgeline_tests PRIVATE ridgeline_measure)
