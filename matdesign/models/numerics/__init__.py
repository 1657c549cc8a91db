"""Numerical routines that the model types share: distributions, draws, solvers, metrics and devices."""

__all__ = ["device", "distribution", "draws", "metrics", "solvers", "warp"]
