#include <gmock/gmock.h>

#include <cstdlib>
#include <iostream>
#include <span>
#include <string_view>

#include "runtime/cuda/device.h"

// Takes GoogleTest's options, and --require-gpu, which fails where the GPU tests would skip.
int main(int argc, char** argv) {
  // Properties see the same cases in every run, unless the caller sets another seed.
  setenv("RC_PARAMS", "seed=1", /*replace=*/0);
  testing::InitGoogleMock(&argc, argv);
  for (const std::string_view option : std::span(argv + 1, argv + argc)) {
    if (option == "--require-gpu" && ridgeline::cuda_device_count() == 0) {
      std::cerr << "there is no GPU to test: " << ridgeline::gpu::why_no_cuda_device() << '\n';
      return EXIT_FAILURE;
    }
  }
  return RUN_ALL_TESTS();
}
