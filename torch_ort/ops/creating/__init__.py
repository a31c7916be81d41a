"""Ops that fill tensors with constant, counted or random numbers."""
