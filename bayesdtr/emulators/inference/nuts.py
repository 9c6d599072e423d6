"""NUTS by nutpie, on the density already compiled for MAP, which saves compiling it again."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from arviz_stats.base import array_stats

from bayesdtr.emulators.gp.density import LogDensity
from bayesdtr.emulators.gp.settings import Nuts
from bayesdtr.runtime.arrays import Floats
from bayesdtr.runtime.draws import MAX_R_HAT

# Each retry: the least acceptance rate after a divergence, and how many times longer to run.
_RETRIES = ((0.97, 2), (0.995, 4))
_STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "depth": "tree_depth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "mean_tree_accept": "acceptance_rate",
}


class Chains(NamedTuple):
    positions: Floats  # (chain, draw, hyperparameter)
    statistics: dict[str, np.ndarray]
    target_accept: float

    @property
    def divergences(self) -> int:
        return int(self.statistics["diverging"].sum())

    @property
    def r_hat(self) -> float:
        """The worst rank-normalized split R-hat; a single chain is compared by halves."""
        chains, draws, size = self.positions.shape
        split = (
            self.positions if chains > 1 else self.positions[0, draws % 2 :].reshape(2, -1, size)
        )
        with np.errstate(invalid="ignore", divide="ignore"):
            worst = np.max(array_stats.rhat(split, chain_axis=0, draw_axis=1))
        return float(np.nan_to_num(worst, nan=np.inf, posinf=np.inf))

    @property
    def effective_size(self) -> float:
        return float(np.min(array_stats.ess(self.positions, chain_axis=0, draw_axis=1)))


def run_nuts(
    density: LogDensity, settings: Nuts, start: Floats, rng: np.random.Generator, thin: int = 1
) -> Chains:
    def initial_point(seed: int) -> Floats:
        return start + np.random.default_rng(seed).uniform(-0.5, 0.5, density.size)

    import nutpie  # here, as it takes a second that MAP and grids need not spend
    from nutpie.compiled_pyfunc import from_pyfunc

    model = from_pyfunc(
        density.size,
        lambda: density.with_gradient,
        lambda *_: lambda position: {"position": position.copy()},
        [np.dtype("float64")],
        [(density.size,)],
        ["position"],
        make_initial_point_fn=initial_point,
    )
    tune = settings.tune * thin
    # The raw trace: building a DataTree would cost more than a short run itself.
    sampler = nutpie.sample(
        model,
        draws=settings.draws * thin,
        tune=tune,
        chains=settings.chains,
        cores=1,  # the density holds the interpreter lock
        seed=int(rng.integers(2**63)),
        target_accept=settings.target_accept,
        # Variance and length-scales are strongly correlated, which takes some tuning to learn.
        adaptation="low_rank" if tune >= 200 else "diag",
        progress_bar=False,
        return_raw_trace=True,
        blocking=False,  # a blocking call swallows Ctrl-C and returns the draws so far
    )
    try:
        draws, statistics = sampler.wait().get_arrow_trace()
    except KeyboardInterrupt:
        sampler.cancel()
        raise

    def column(batches: list, name: str) -> np.ndarray:
        rows = np.array([batch.column(name).to_pylist()[tune:] for batch in batches])
        blocks = rows.reshape(settings.chains, settings.draws, thin, *rows.shape[2:])
        # Thinning must not hide a divergence.
        return blocks.any(axis=2) if name == "diverging" else blocks[:, :, -1]

    return Chains(
        column(draws, "position"),
        {label: column(statistics, name) for name, label in _STATISTICS.items()},
        settings.target_accept,
    )


def run_checked_nuts(
    density: LogDensity,
    settings: Nuts,
    start: Floats,
    rng: np.random.Generator,
    max_r_hat: float = MAX_R_HAT,
) -> tuple[Chains, str | None]:
    """Sample again while anything is wrong; also give what stayed wrong."""
    diverged = False
    for target_accept, thin in ((settings.target_accept, 1), *_RETRIES):
        # Smaller steps cure divergences, but only slow a chain that must cross between modes.
        if diverged:
            settings = replace(settings, target_accept=max(target_accept, settings.target_accept))
        chains = run_nuts(density, settings, start, rng, thin)
        if not (diverged := chains.divergences > 0) and chains.r_hat <= max_r_hat:
            return chains, None
    return chains, (
        f"NUTS gave {chains.divergences} divergences and an R-hat of {chains.r_hat:.3f} after "
        f"{len(_RETRIES)} retries with stricter settings. Give the emulator tighter priors or more "
        "draws, or use inference='map'."
    )
