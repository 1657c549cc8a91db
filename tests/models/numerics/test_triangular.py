import pytest
import torch

from matdesign.models.numerics import solvers
from matdesign.models.numerics.solvers import add_lower_gram, invert_lower, multiply_by_lower


@pytest.mark.parametrize("size", [1, 4, 13, 50])
def test_banded_products_match_dense_products(size, monkeypatch):
    monkeypatch.setattr(solvers, "MIN_BAND_ROWS", 4)
    generator = torch.Generator().manual_seed(0)
    rows = torch.rand(7, size, dtype=torch.float64, generator=generator)
    identity = torch.eye(size, dtype=torch.float64)
    lower = torch.linalg.cholesky(rows.mT @ rows + identity)
    torch.testing.assert_close(multiply_by_lower(rows, lower), rows @ lower.mT)
    torch.testing.assert_close(invert_lower(torch.stack([lower, 2 * lower]))[1] @ lower, identity / 2)
    add_lower_gram(identity, rows)
    torch.testing.assert_close(torch.linalg.cholesky(identity), lower)
