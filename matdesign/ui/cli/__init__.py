"""The `matdesign` command: flags, actions and terminal output."""

__all__ = ["main"]
