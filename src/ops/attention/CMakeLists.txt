target_sources(ridgeline_ops PRIVATE attention.cpp cpu.cpp kernels.cpp offsets.cu problem.cpp
  tiled/aligned_copies.cu tiled/backward.cpp tiled/backward_passes.cu tiled/sink_gradients.cu
  tiled/transposed_values.cu
  sm80/backward.cu sm80/forward.cu sm80/launch.cpp sm90/maps.cpp sm90/backward/launch.cpp sm90/forward/launch.cpp)
target_sources(ridgeline_ops_sm90 PRIVATE sm90/backward/kernel.cu sm90/forward/kernel.cu sm90/forward/prepare.cu)
