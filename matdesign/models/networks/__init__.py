"""Neural networks, trained many at a time: the `network` and `cnn` model types."""

__all__ = ["model", "training"]
