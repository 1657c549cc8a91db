"""Steps that add synthetic rows to a training set."""

__all__ = ["base", "chain", "kriging", "mcmc"]
