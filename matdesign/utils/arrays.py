"""Array type aliases, a test for constant arrays, and seeds for independent random streams."""

import hashlib

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
IntArray = NDArray[np.int64]
BoolArray = NDArray[np.bool_]


def is_constant(values: FloatArray) -> bool:
    """Return whether the range of `values` is at most 1e-9 of their largest magnitude."""
    return bool(np.ptp(values) <= 1e-9 * np.abs(values).max())


def derive_seed(seed: int, *labels: object) -> int:
    """Return a 32-bit seed that depends only on `seed` and `labels`, not on any other draw in the run."""
    digest = hashlib.sha256("\0".join(map(str, (seed, *labels))).encode()).digest()
    return int.from_bytes(digest[:4])
