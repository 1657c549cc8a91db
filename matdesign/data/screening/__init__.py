"""Checks of a table that need no model: outliers, placeholders, input relations and yields."""

__all__ = ["outliers", "relation_search", "relations", "summary", "unread", "yields"]
