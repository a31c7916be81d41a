"""Seeded random programs, repeated until the device has frozen them, and compared with `cpu` at every run."""
