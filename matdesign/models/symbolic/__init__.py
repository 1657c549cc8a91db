"""The model types whose result is a closed-form equation."""

__all__ = ["base", "printing"]
