ridgeline_add_layer(ridgeline_workloads STATIC
  buffer.cpp case.cpp catalog.cpp check.cpp drawn.cpp guarded_tensor.cpp layout.cpp selection.cpp
  values.cpp workload.cpp models/workload.cpp
  attention/edge_specs.cpp attention/entries.cpp attention/query_reference.cpp attention/reference.cpp attention/workload.cpp
  attention/decode_entries.cpp attention/decode_workload.cpp
  matmul/edge_specs.cpp matmul/entries.cpp matmul/reference.cpp matmul/workload.cpp
  moe/edge_specs.cpp moe/entries.cpp moe/expert_layer.cpp moe/reference.cpp moe/spec.cpp moe/workload.cpp
  rows/edge_specs.cpp rows/entries.cpp rows/reference.cpp rows/workload.cpp)
target_link_libraries(ridgeline_workloads PUBLIC ridgeline_internal)
