target_sources(ridgeline_ops PRIVATE instances_byte.cu instances_half.cu instances_wide.cu launch.cpp plan.cpp)
