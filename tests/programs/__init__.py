"""Seeded random programs, repeated up to the device's last stage, and compared with `cpu` at every run."""
