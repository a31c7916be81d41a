"""ORT's CPU provider, with our own kernels (csrc/kernels)."""
