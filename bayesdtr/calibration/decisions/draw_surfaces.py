"""Every draw's net benefit as a function of the policy, emulated from the policies that all have
run, through their principal components."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.stats import norm

from bayesdtr.emulators.multioutput import Reduction, VectorPosterior, fit_vector
from bayesdtr.runtime.arrays import Floats
from bayesdtr.runtime.seeds import stream
from bayesdtr.search.loop import Loop

_CANDIDATES, _COMPONENTS = 2048, 8


@dataclass(frozen=True)
class DrawSurfaces:
    loop: Loop
    seen: Floats  # the net benefits at its points, (point, draw)

    @cached_property
    def _tops(self) -> Floats:
        return self.seen[self.loop.succeeded].max(axis=0)

    @cached_property
    def _posterior(self) -> VectorPosterior:
        """Of the gains over each draw's best so far."""
        loop, encoding = self.loop, self.loop.encoding
        gains = self.seen[loop.succeeded] - self._tops
        inputs, emulator = encoding.inputs(loop.points[loop.succeeded]), loop.strategy.emulator
        reduction = Reduction.principal(gains, np.ones(len(gains)), _COMPONENTS, 1e-6 * gains.std())
        fit = fit_vector(emulator, inputs, gains, encoding.box, reduction, None, loop.seed)
        return fit.posterior

    @cached_property
    def untried(self) -> Floats:
        """Policies from anywhere, and from near the draws' best."""
        loop, rng = self.loop, stream(self.loop.seed, "own policies", len(self.seen))
        region, best = loop.working_region(), np.unique(self.seen[loop.succeeded].argmax(axis=0))
        near = region.near(loop.points[loop.succeeded][best], _CANDIDATES, rng)
        points = np.unique(np.vstack([region.cover(_CANDIDATES, rng), near]), axis=0)
        return points[region.allows(points) & loop.is_new(points)]

    def _improvements(self) -> Iterator[tuple[Floats, Floats]]:
        """For each draw, the normal score of gaining by each untried policy, and the expected
        improvement."""
        components, variances = self._posterior.moments(self.loop.encoding.inputs(self.untried))
        reduction = self._posterior.reduction
        for offset, loadings in zip(reduction.offset, reduction.basis.T, strict=True):
            sds = np.sqrt(variances @ loadings**2) + 1e-100
            z = ((offset + components @ loadings) / sds).clip(-1e9, 1e9)
            yield z, sds * (norm.pdf(z) + z * norm.cdf(z))

    def best_for_all(self) -> Floats:
        """The untried policy from which the draws expect the most in all."""
        return self.untried[np.argmax(sum(gains for _, gains in self._improvements()))]

    def best_for_each(self, count: int) -> Floats:
        """Each draw's most promising untried policies, (rank, draw, parameter)."""
        orders = [np.lexsort(np.negative(scores))[:count].copy() for scores in self._improvements()]
        return self.untried[np.transpose(orders)]

    def benefits(self, points: Floats) -> Floats:
        """Shaped (point, draw)."""
        components, _ = self._posterior.moments(self.loop.encoding.inputs(points))
        return self._tops + self._posterior.reduction.values(components)
