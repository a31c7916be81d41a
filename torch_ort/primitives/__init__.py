"""Whole operations that lowerings build with, and the formulas that they share. None knows of a target.

Each primitive (graph/primitive.py) is one node until a target takes it or it expands into standard ONNX.
"""
