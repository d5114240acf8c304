ridgeline_add_layer(ridgeline_measure STATIC
  bench.cpp cublaslt.cpp guarded_scratch.cpp library_search.cpp peers.cpp rig.cpp sampler.cpp stopwatch.cpp stream.cpp
  interludes.cu memory_watch.cpp soak.cpp verify.cpp)
target_link_libraries(ridgeline_measure PUBLIC ridgeline_workloads)
target_sources(ridgeline_measure PRIVATE
  probe/copy_exercise.cpp probe/hardware.cpp probe/matmul_exercise.cpp probe/prober.cpp probe/sustain.cpp
  telemetry/nvml.cpp telemetry/telemetry.cpp telemetry/watch.cpp)
