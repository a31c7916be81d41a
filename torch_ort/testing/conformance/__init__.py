"""Runs PyTorch's own test samples on an ort device and on cpu, and compares: `python -m torch_ort check`."""
