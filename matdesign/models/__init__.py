"""The model types. `base` has their interface and registry; each fits many training sets in one call."""

__all__ = ["base", "gp", "networks", "numerics", "symbolic"]
