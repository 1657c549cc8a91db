"""The work of each stage: it adds files to a `files.StageFiles` and returns a result."""

__all__ = ["best_mix", "files", "optimize", "sheets"]
