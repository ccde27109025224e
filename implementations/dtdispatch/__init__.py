"""Faster dispatchers for PyTorch DTensor."""
