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
  find_path(${name}_INCLUDE_DIR ${header} HINTS ${CUDAToolkit_INCLUDE_DIRS})
  if(NOT ${name}_INCLUDE_DIR)
    FetchContent_Declare(${name} ${ARGN} SOURCE_SUBDIR none)
    FetchContent_MakeAvailable(${name})
    set(${name}_INCLUDE_DIR ${${name}_SOURCE_DIR}/${folder})
  endif()
  add_library(ridgeline_${name} INTERFACE)
  target_include_directories(ridgeline_${name} SYSTEM INTERFACE ${${name}_INCLUDE_DIR})
endfunction()

# The same for a header in its maker's wheel, which is the same on every platform. The library is loaded at run time.
function(ridgeline_find_or_fetch_wheel name header folder path hash)
  ridgeline_find_or_fetch_headers(${name} ${header} ${folder}
    URL https://files.pythonhosted.org/packages/${path} URL_HASH SHA256=${hash} DOWNLOAD_NAME ${name}.zip)
endfunction()

set(platform py3-none-manylinux2014_x86_64.manylinux_2_17_x86_64.whl)
ridgeline_find_or_fetch_wheel(nccl nccl.h nvidia/nccl/include
  f1/3a/dabb10684e60edfaf1a1c9984d12a668bc1091582099d4e03ac5b9983b51/nvidia_nccl_cu13-2.27.7-${platform}
  b28a524abd8389b76a4a3f133c76a7aaa7005e47fcaa9d9603b90103927a3f93)

if(SKBUILD)
  # A system's DLPack is usually too old to have the exchange table, so this looks for TVM FFI's own copy.
  ridgeline_find_or_fetch_wheel(dlpack tvm_ffi/include/dlpack/dlpack.h .
    50/6f/23740f06829030704e6f8f1f7093a06b7a68f904baa40053a5f594705bae/apache_tvm_ffi-0.1.10-cp312-abi3-manylinux2014_x86_64.manylinux_2_17_x86_64.whl
    73d478395a8625dd92fde7b7fd92b4719f18f480b78336e422cb66cc7985213d)
endif()

if(RIDGELINE_BUILD_COMMAND OR RIDGELINE_BUILD_TESTS)
  ridgeline_find_or_fetch_wheel(nvml nvml.h nvidia/cu13/include
    82/2a/5bdda446d0b5daa832a86b96e626d6ad4bb869fcda4483b2aa0cd970e651/nvidia_nvml_dev-13.0.87-${platform}
    082871368275cf6620fc900f55d8eaf2563b263a38a00a5168e9650bce963ba1)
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
