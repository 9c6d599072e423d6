"""Settings for how a calibration spends its runs and draws its parameter sets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bayesdtr.emulators.inputs import MAX_POINTS
from bayesdtr.runtime.errors import InputError, is_number, require_count, require_option


def _names(setting: str, given: Any) -> tuple[str, ...]:
    names = [given] if isinstance(given, str) else given
    listed = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    if not listed or not names or len(set(names)) < len(names):
        raise InputError(f"A block's {setting} must be a list of names, each once; got {given!r}.")
    return tuple(names)


@dataclass(frozen=True)
class Block:
    """Parameters to fit to some of the targets, while the other parameters stay fixed.

    By default, blocks share three quarters of the budget by their numbers of parameters. Give
    `runs` to fix a block's share, which also lets a checkpoint go on to a larger budget.
    """

    parameters: Sequence[str]
    targets: Sequence[str]
    runs: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "parameters", _names("parameters", self.parameters))
        object.__setattr__(self, "targets", _names("targets", self.targets))
        if self.runs is not None:
            require_count("A block's runs", self.runs, len(self.parameters) + 2, MAX_POINTS)


@dataclass(frozen=True, kw_only=True)
class RunPlan:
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
    trust_region
        Whether runs for the best fit stay in a box round the best so far, which shrinks while they
        bring no gain. By default, with more than 10 parameters.
    blocks
        `bd.Block`s to fit in order. What is left of the budget then moves all parameters together.
    """

    emulate: str = "outputs"
    goal: str = "both"
    batch: int = 1
    trust_region: bool | None = None
    blocks: Sequence[Block] = ()

    def __post_init__(self) -> None:
        require_option("emulate", self.emulate, ("outputs", "loss"))
        require_option("goal", self.goal, ("both", "best", "posterior"))
        require_count("batch", self.batch, 1, 256)
        if not isinstance(self.trust_region, bool | None):
            raise InputError(f"trust_region must be True or False; got {self.trust_region!r}.")
        if self.emulate == "loss" and (self.trust_region or self.goal == "posterior"):
            raise InputError("trust_region=True and goal='posterior' need emulate='outputs'.")
        listed = isinstance(self.blocks, list | tuple)
        if not listed or not all(isinstance(block, Block) for block in self.blocks):
            raise InputError(f"blocks must be a list of bd.Block(...); got {self.blocks!r}.")
        object.__setattr__(self, "blocks", tuple(self.blocks))


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """How many parameter sets to draw: `draws` in each of `chains` independent populations.

    `tolerance` applies where a target is a distance: near-optimal sets have a loss within it of the
    lowest. By default it is 1% of the way from the lowest loss to the initial design's median.
    """

    draws: int = 1000
    chains: int = 4
    tolerance: float | None = None

    def __post_init__(self) -> None:
        require_count("draws", self.draws, 100, 20_000)
        require_count("chains", self.chains, 1, 16)
        if self.tolerance is not None and not (is_number(self.tolerance) and self.tolerance > 0):
            raise InputError(f"tolerance must be a loss above 0; got {self.tolerance!r}.")
