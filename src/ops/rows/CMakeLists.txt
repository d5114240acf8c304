target_sources(ridgeline_ops PRIVATE
  add_groups.cu copy.cu cpu.cpp kernels.cpp lowering.cpp plan.cpp rows.cpp sm80_batch.cu sm80_block.cu
  sm80_one_pass.cu sm80_stream.cu)
target_sources(ridgeline_ops_sm90 PRIVATE sm90_cluster.cu)
