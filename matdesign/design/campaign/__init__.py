"""Rounds of testing: reviewing the last, and choosing the next batch."""

__all__ = ["acquisition", "confirmation", "next_batch", "review", "status"]
