"""Ops that pick, place and rearrange elements."""
