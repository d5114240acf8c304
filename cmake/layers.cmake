# How the project's own code is compiled, and where it lands.

# A folder that holds bin/ and lib/ runs wherever it is copied.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

# From PATH: the one under the scripts' CMAKE_PREFIX_PATH runs only through their wrapper.
find_program(RIDGELINE_CCACHE ccache NO_CMAKE_ENVIRONMENT_PATH)
if(RIDGELINE_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Paths are hashed relative to the checkout, so that checkouts share their hits.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${RIDGELINE_CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()

# CMake 3.25 ignores CUDA_STANDARD 20.
set(ridgeline_cuda_flags -std=c++20 --expt-relaxed-constexpr -Xfatbin=-compress-all -Xcompiler=-Wall,-Wextra
  -Xptxas=--warn-on-spills)
set(ridgeline_cxx_flags -Wall -Wextra -Wshadow)
if(RIDGELINE_STRICT)
  list(APPEND ridgeline_cuda_flags -Werror=all-warnings -Xcompiler=-Werror)
  list(APPEND ridgeline_cxx_flags -Werror)
  # Outside ccache, which replays the compiler's messages on a hit.
  list(PREPEND CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CURRENT_LIST_DIR}/refuse-serialised-wgmma)
endif()

# Gives a target the project's language level, warnings and include paths.
function(ridgeline_configure_target name)
  set_target_properties(${name} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_STANDARD 20 CXX_EXTENSIONS OFF CXX_SCAN_FOR_MODULES OFF)
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(${name} SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
  target_compile_options(${name} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:${ridgeline_cxx_flags}>" "$<$<COMPILE_LANGUAGE:CUDA>:${ridgeline_cuda_flags}>")
endfunction()

function(ridgeline_add_layer name kind)
  add_library(${name} ${kind} ${ARGN})
  ridgeline_configure_target(${name})
endfunction()

# The sources below src/FOLDER whose paths from there match `pattern`, and not any further argument.
function(ridgeline_find_sources variable folder pattern)
  set(root ${PROJECT_SOURCE_DIR}/src/${folder})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${root} ${root}/*.cpp ${root}/*.cu)
  list(FILTER sources INCLUDE REGEX ${pattern})
  foreach(unwanted IN LISTS ARGN)
    list(FILTER sources EXCLUDE REGEX ${unwanted})
  endforeach()
  list(TRANSFORM sources PREPEND ${root}/)
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

function(ridgeline_add_program name)
  add_executable(${name} ${ARGN})
  ridgeline_configure_target(${name})
  target_link_libraries(${name} PRIVATE ridgeline_internal)
endfunction()
