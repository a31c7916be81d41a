"""Times the ort device against eager PyTorch and its peers. See `python -m benchmarks --help`."""
