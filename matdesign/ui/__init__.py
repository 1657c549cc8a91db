"""The command line and the local page."""

__all__ = ["cli"]
