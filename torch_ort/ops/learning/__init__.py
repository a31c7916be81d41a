"""Losses and fused optimizer steps."""
