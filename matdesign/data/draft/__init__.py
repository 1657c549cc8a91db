"""The first spec that `init` proposes for a table (`builder.draft_spec`)."""

__all__ = ["assignment", "builder", "columns", "roles"]
