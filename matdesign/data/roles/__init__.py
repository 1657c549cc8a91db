"""Inferring whether each column is an input, an output or neither, from its header and values."""

__all__ = ["audit", "profile"]
