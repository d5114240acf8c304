ridgeline_add_layer(ridgeline_cuda OBJECT check.cpp clusters.cu device.cpp launch.cpp nccl.cpp scratch.cpp tensor_map.cpp)
target_link_libraries(ridgeline_cuda PUBLIC ridgeline_core CUDA::cudart_static ${CMAKE_DL_LIBS})
