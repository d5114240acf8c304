"""Runs Transformers' continuous batching (`generate_batch`) on our paged kernels."""
