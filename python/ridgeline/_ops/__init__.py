"""A file for each op. A call goes straight to its kernel unless PyTorch has to take part."""
