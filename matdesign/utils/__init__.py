"""General helpers with no knowledge of mixes: array types, units, serialization, progress and worker processes."""

__all__ = ["arrays", "libraries", "progress", "serialization", "units", "workers"]
