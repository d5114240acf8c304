ridgeline_add_layer(ridgeline_ops OBJECT arguments.cpp registry.cpp)
target_link_libraries(ridgeline_ops PUBLIC ridgeline_cuda)

# Hopper-only sources, which compile for 9.0a whatever else is built.
ridgeline_add_layer(ridgeline_ops_sm90 OBJECT)
target_link_libraries(ridgeline_ops_sm90 PUBLIC ridgeline_cuda)
set_target_properties(ridgeline_ops_sm90 PROPERTIES CUDA_ARCHITECTURES 90a-real)

add_subdirectory(matmul)
add_subdirectory(matmul/sm80)
add_subdirectory(mxfp4)
add_subdirectory(rows)
add_subdirectory(attention)
add_subdirectory(attention/decode)
add_subdirectory(moe)
