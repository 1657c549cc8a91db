"""Gaussian processes, fitted as one batched tensor program: the `auto` and `kriging` model types."""

__all__ = ["auto", "conditioning", "kernels", "mixture", "problem", "process"]
