target_sources(ridgeline_tests PRIVATE
  arguments_test.cpp fp64_layout_test.cpp huge_test.cpp lowering_test.cpp plan_test.cpp properties_test.cpp skinny_test.cpp
  sm80_plan_test.cpp values_test.cpp wgmma_test.cpp)
target_link_libraries(ridgeline_tests PRIVATE ridgeline_measure)
