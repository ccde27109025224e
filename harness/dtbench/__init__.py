"""Measure, explain and gate the CPU cost of PyTorch DTensor dispatch."""
