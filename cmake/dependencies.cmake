# Each library comes from the system where it is installed, and otherwise from a pinned download.
include(FetchContent)

# What the scripts have unpacked also serves a build that they did not start, such as pip's.
list(APPEND CMAKE_PREFIX_PATH ${PROJECT_SOURCE_DIR}/.deps/debian/usr)

find_package(CUDAToolkit REQUIRED)
set(RIDGELINE_CUDA_ROOT ${CMAKE_CUDA_COMPILER_TOOLKIT_ROOT} CACHE INTERNAL "The toolkit's folder, for scripts/lint")
find_package(Threads REQUIRED)

# The arguments after the version say where to download it. A download is built only as needed, and never installed.
macro(ridgeline_find_or_fetch package version)
  find_package(${package} ${version} CONFIG QUIET)
  if(NOT ${package}_FOUND)
    # FetchContent adds nothing from a folder that does not exist, which leaves the adding to the line below.
    FetchContent_Declare(${package} ${ARGN} SOURCE_SUBDIR none)
    FetchContent_MakeAvailable(${package})
    FetchContent_GetProperties(${package} SOURCE_DIR fetched_source BINARY_DIR fetched_binary)
    add_subdirectory(${fetched_source} ${fetched_binary} EXCLUDE_FROM_ALL SYSTEM)
  endif()
endmacro()

# Makes the target ridgeline_NAME for a library of headers that exports none. `folder` holds the header in a download.
function(ridgeline_find_or_fetch_headers name header folder)
  find_path(${name}_INCLUDE_DIR ${header})
  if(NOT ${name}_INCLUDE_DIR)
    FetchContent_Declare(${name} ${ARGN} SOURCE_SUBDIR none)
    FetchContent_MakeAvailable(${name})
    set(${name}_INCLUDE_DIR ${${name}_SOURCE_DIR}/${folder})
  endif()
  add_library(ridgeline_${name} INTERFACE)
  target_include_directories(ridgeline_${name} SYSTEM INTERFACE ${${name}_INCLUDE_DIR})
endfunction()

if(RIDGELINE_BUILD_COMMAND OR RIDGELINE_BUILD_TESTS)
  ridgeline_find_or_fetch(CLI11 2.1
    URL https://github.com/CLIUtils/CLI11/archive/refs/tags/v2.4.2.tar.gz
    URL_HASH SHA256=f2d893a65c3b1324c50d4e682c0cdc021dd0477ae2c048544f39eed6654b699a)
  ridgeline_find_or_fetch(nlohmann_json 3.10
    URL https://github.com/nlohmann/json/releases/download/v3.11.3/json.tar.xz
    URL_HASH SHA256=d6c65aca6b1ed68e7a182f4757257b107ae403032760ed6ef121c9d55e81757d)
  # Link fmt::fmt-header-only: the shared library's version differs between distributions.
  ridgeline_find_or_fetch(fmt 9
    URL https://github.com/fmtlib/fmt/archive/refs/tags/10.2.1.tar.gz
    URL_HASH SHA256=1250e4cc58bf06ee631567523f48848dc4596133e163f02615c97f78bab6c811)
  # Only for its streams that decode text. Debian's static ICU cannot be linked into a Python module.
  ridgeline_find_or_fetch_headers(rapidjson rapidjson/encodedstream.h include
    URL https://github.com/Tencent/rapidjson/archive/v1.1.0.tar.gz
    URL_HASH SHA256=bf7ced29704a1e696fbccf2a2b4ea068e7774fa37f6d7dd4039d0787f8bed98e)
  # The Fast C++ CSV Parser, in a folder of the name that Debian gives it.
  ridgeline_find_or_fetch_headers(fccp libfccp/csv.h ..
    SOURCE_DIR ${FETCHCONTENT_BASE_DIR}/fccp-src/libfccp
    GIT_REPOSITORY https://github.com/ben-strasser/fast-cpp-csv-parser.git
    GIT_TAG 5a417973b4cea674a5e4a3b88a23098a2ab75479)
endif()

if(RIDGELINE_BUILD_TESTS)
  ridgeline_find_or_fetch(GTest 1.11
    URL https://github.com/google/googletest/archive/refs/tags/v1.14.0.tar.gz
    URL_HASH SHA256=8ad598c73ad796e0d8280b082cebd82a630d73e73cd3c70057938a6501bba5d7)
  set(RC_ENABLE_GTEST ON CACHE BOOL "Build RapidCheck's GoogleTest integration")
  ridgeline_find_or_fetch(rapidcheck ""
    GIT_REPOSITORY https://github.com/emil-e/rapidcheck.git
    GIT_TAG ff6af6fc683159deb51c543b065eba14dfcf329b)
endif()
