"""Settings for how a calibration spends its runs and draws its parameter sets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from bayesdtr.emulators.inputs import MAX_POINTS
from bayesdtr.runtime.errors import InputError, require_count
from bayesdtr.runtime.settings import OneOf, Positive, Range, Settings


@dataclass(frozen=True)
class Block(Settings):
    """Parameters to fit to some of the targets, while the other parameters stay fixed.

    By default, blocks share three quarters of the budget by their numbers of parameters. Give
    `runs` to fix a block's share, which also lets a checkpoint go on to a larger budget.

    Examples
    --------
    >>> import bayesdtr as bd
    >>> plan = bd.RunPlan(blocks=[bd.Block(["onset"], ["incidence"], runs=20)])
    """

    parameters: Sequence[str]
    targets: Sequence[str]
    runs: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for names in self.parameters, self.targets:
            if not names or len(set(names)) < len(names):
                raise InputError(f"A block needs lists of names, each once; got {list(names)}.")
        if self.runs is not None:
            require_count("A block's runs", self.runs, len(self.parameters) + 2, MAX_POINTS)


@dataclass(frozen=True, kw_only=True)
class RunPlan(Settings):
    """How a calibration chooses its runs.

    Parameters
    ----------
    emulate
        "outputs", which are then pushed through the loss; or "loss", as one number.
    goal
        "both" alternates between runs for the best fit and runs for the posterior (or the
        near-optimal sets). "best" and "posterior" spend all on one.
    batch
        Runs chosen at a time. Set it to the number of workers to keep them busy.
    blocks
        `bd.Block`s to fit in order. What is left of the budget then moves all parameters together.

    Examples
    --------
    After the example of `bd.calibrate`:

    >>> plan = bd.RunPlan(batch=4)
    >>> result = bd.calibrate(model, {"risk": (0.01, 0.1)}, targets, budget=12, plan=plan)
    """

    emulate: Annotated[str, OneOf("outputs", "loss")] = "outputs"
    goal: Annotated[str, OneOf("both", "best", "posterior")] = "both"
    batch: Annotated[int, Range(1, 256)] = 1
    blocks: Sequence[Block] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.emulate == "loss" and self.goal == "posterior":
            raise InputError("goal='posterior' needs emulate='outputs'.")


@dataclass(frozen=True, kw_only=True)
class Sampling(Settings):
    """How many parameter sets to draw: `draws` in each of `chains` independent populations.

    `tolerance` applies where a target is a distance: near-optimal sets have a loss within it of the
    lowest. By default it is 1% of the way from the lowest loss to the initial design's median.

    `noise` says what a stochastic model's randomness is. As a "realization" it is part of the
    world, as in an outbreak, and enters the likelihood. As "simulation" error it would vanish with
    more simulated people, and the posterior is that of the expected outputs.

    Examples
    --------
    >>> import bayesdtr as bd
    >>> sampling = bd.Sampling(draws=2000, noise="simulation")
    """

    draws: Annotated[int, Range(100, 20_000)] = 1000
    chains: Annotated[int, Range(1, 16)] = 4
    tolerance: Positive | None = None
    noise: Annotated[str, OneOf("realization", "simulation")] = "realization"
