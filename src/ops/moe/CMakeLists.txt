target_sources(ridgeline_ops PRIVATE kernels.cpp moe.cpp pack.cu problem.cpp route.cu scalar.cu sm90/launch.cpp
  sm90/plan.cpp)
target_sources(ridgeline_ops_sm90 PRIVATE sm90/combine.cu sm90/gather.cu sm90/product.cu sm90/sort.cu)
target_sources(ridgeline_ops PRIVATE parallel/messages.cu parallel/rank.cpp parallel/shard.cpp)
