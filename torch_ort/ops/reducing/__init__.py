"""Ops that combine or order the elements along dims."""
