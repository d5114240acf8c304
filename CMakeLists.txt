cmake_minimum_required(VERSION 3.25)

include(cmake/architectures.cmake)
set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type")
project(ridgeline VERSION 0.1.0 LANGUAGES CXX CUDA)

option(RIDGELINE_BUILD_COMMAND "Build the ridgeline command beside the library" ${PROJECT_IS_TOP_LEVEL})
option(RIDGELINE_BUILD_TESTS "Build the tests, and the command that they need" ${PROJECT_IS_TOP_LEVEL})
option(RIDGELINE_STRICT "Fail on a warning, a register spill or serialised wgmma" ON)

include(cmake/layers.cmake)
include(cmake/dependencies.cmake)

add_subdirectory(src/runtime)
add_subdirectory(src/ops)

# The kernels live once, here. Its CUDA runtime is static and stays private.
add_library(ridgeline SHARED)
add_library(ridgeline::ridgeline ALIAS ridgeline)
target_link_libraries(ridgeline PRIVATE ridgeline_runtime ridgeline_ops ridgeline_ops_sm90)
target_link_options(ridgeline PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
target_include_directories(ridgeline PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(ridgeline INTERFACE cxx_std_20)

# What the layers above the library link. Linking runtime or ops instead would give a program a second copy of them.
add_library(ridgeline_internal INTERFACE)
target_link_libraries(ridgeline_internal INTERFACE
  $<$<NOT:$<BOOL:$<TARGET_PROPERTY:RIDGELINE_STANDALONE>>>:ridgeline> CUDA::cudart_static Threads::Threads ${CMAKE_DL_LIBS}
  ridgeline_nccl)

if(RIDGELINE_BUILD_COMMAND OR RIDGELINE_BUILD_TESTS)
  include(cmake/build_commit.cmake)
  add_subdirectory(src/harness)
  add_subdirectory(src/report)
  add_subdirectory(src/cli)
  ridgeline_add_program(fit_matmul EXCLUDE_FROM_ALL scripts/fit_matmul.cpp)
  target_link_libraries(fit_matmul PRIVATE ridgeline_harness)
endif()

if(SKBUILD)  # pip is building the wheel
  add_subdirectory(python)
else()
  include(cmake/install.cmake)
endif()

if(RIDGELINE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
