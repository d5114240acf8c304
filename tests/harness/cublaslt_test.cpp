#include "harness/cublaslt.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <optional>

#include "harness/library_search.h"
#include "report/temporary_folder.h"
#include "ridgeline/error.h"
#include "support/gpu.h"

namespace ridgeline::harness {
namespace {

using enum DType;

TEST(LibrarySearch, LooksInThePipFoldersOfThePythonOnThePath) {
  const TemporaryFolder folder;
  const auto library = folder.path() / "lib/python3.12/site-packages/nvidia/cu13/lib/libexample.so.13";
  for (const auto& file : {library, folder.path() / "bin/python3"}) {
    std::filesystem::create_directories(file.parent_path());
    std::ofstream{file};
  }
  EXPECT_THAT(library_candidates("libexample.so.13"), testing::ElementsAre("libexample.so.13"));

  const char* inherited = std::getenv("PATH");
  const std::string path = inherited == nullptr ? "" : inherited;
  setenv("PATH", (path + ":" + (folder.path() / "bin").string()).c_str(), 1);
  EXPECT_THAT(library_candidates("libexample.so.13"), testing::ElementsAre("libexample.so.13", library.string()));
  setenv("PATH", path.c_str(), 1);
}

using GpuCublasLt = GpuTest;

// This also holds the reference and its bounds against an implementation that is not ours.
TEST_F(GpuCublasLt, ComputesTheSameProblemAsTheReference) {
  Rig rig(cuda_device(0));
  std::optional<CublasLt> peer;
  try {
    peer.emplace(cuda_device(0));
  } catch (const Unsupported& absence) {
    GTEST_SKIP() << absence.what();
  }
  std::vector<workloads::MatmulSpec> specs{
      {.m = 127, .n = 255, .k = 65, .gradients = true},
      {.m = 1, .n = 96, .k = 64, .a = bf16, .out = bf16, .b_layout = {.column_major = true}},
      {.m = 48, .n = 96, .k = 64, .a = fp32, .out = fp32, .a_layout = {.column_major = true, .padding = 4}}};
  if (gpu::facts_of(cuda_device(0)).compute_capability >= 89) {
    specs.push_back({.m = 48,
                     .n = 96,
                     .k = 256,
                     .a = e4m3,
                     .b = e5m2,
                     .b_layout = {.column_major = true},
                     .scale_a = workloads::Scaling::per_tensor,
                     .scale_b = workloads::Scaling::per_tensor});
  }
  for (const workloads::MatmulSpec& spec : specs) {
    workloads::MatmulWorkload workload(spec);
    workload.allocate(cuda_device(0));
    const Variant variant = peer->variant_for(workload);
    EXPECT_EQ(rig.check_with_graph(workload, variant.run).fault, "") << text_of(spec);
    EXPECT_THAT(variant.knobs, testing::SizeIs(spec.gradients ? 3 : 1));
  }
}

}  // namespace
}  // namespace ridgeline::harness
