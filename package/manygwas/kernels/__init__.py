"""Tensors in, tensors out: no files, no config, no logging."""
