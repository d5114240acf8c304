# One GoogleTest program. It has the ops' own tests, and each folder here adds its sources with target_sources.
ridgeline_find_sources(op_tests ops /test/)
ridgeline_add_program(ridgeline_tests support/main.cpp ${op_tests})
target_include_directories(ridgeline_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(ridgeline_tests PRIVATE GTest::gmock GTest::gtest rapidcheck_gtest)
# Compiling the tests takes far longer than running them.
target_compile_options(ridgeline_tests PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1>)

file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list IN LISTS lists)
  cmake_path(GET list PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()

# One process for all: starting CUDA afresh for each test would take most of the time.
add_test(NAME ridgeline_tests COMMAND ridgeline_tests)
