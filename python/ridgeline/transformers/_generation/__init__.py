"""Generation whose steps are replayed as CUDA graphs."""
