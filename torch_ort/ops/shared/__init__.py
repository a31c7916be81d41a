"""Checks and formulas that several families of ops use."""
