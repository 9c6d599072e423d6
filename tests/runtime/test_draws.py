import numpy as np
import pytest
import xarray as xr

from bayesdtr.runtime.draws import as_chains, summarize


@pytest.mark.parametrize(("replicates", "chains"), [(500, 4), (50, 2), (25, 5), (7, 1)])
def test_chains_hold_whole_replicates_and_lose_none(replicates, chains):
    laid_out = as_chains(np.repeat(np.arange(replicates), 3), replicates)
    assert laid_out.shape == (chains, 3 * replicates // chains)
    assert len(np.unique(laid_out)) == replicates


def test_monte_carlo_error_reflects_replicates_not_their_copies():
    draws = np.repeat(np.random.default_rng(0).normal(size=2000), 50)
    row = summarize(xr.Dataset({"a": (("chain", "draw"), as_chains(draws, 2000))})).loc["a"]
    assert row["mcse_median"] == pytest.approx(np.sqrt(np.pi / 2 / 2000), rel=0.35)
    assert row["upper"] == pytest.approx(1.96, abs=0.15)
