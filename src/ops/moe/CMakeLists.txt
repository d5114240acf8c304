target_sources(ridgeline_ops PRIVATE
  kernels.cpp moe.cpp pack.cu problem.cpp route.cu scalar.cu
  parallel/messages.cu parallel/rank.cpp parallel/shard.cpp
  sm80/launch.cpp sm80/product.cu sm90/launch.cpp
  sorted/combine.cu sorted/gather.cu sorted/layer.cpp sorted/plan.cpp sorted/sort.cu)
target_sources(ridgeline_ops_sm90 PRIVATE sm90/product.cu)
