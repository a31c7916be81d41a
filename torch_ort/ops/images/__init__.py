"""Ops on planes: convolution, pooling and resampling."""
