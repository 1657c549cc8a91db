"""Tree ensembles, stored as plain arrays."""
