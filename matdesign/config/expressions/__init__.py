"""The expression language of formulas, constraints and requirements. It never executes code."""

__all__ = ["algebra", "evaluate", "latex", "notation", "numeric", "parse", "tree"]
