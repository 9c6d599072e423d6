"""The loss and the likelihood that follow from emulated scores.

At a point, the components of the scores are normal, with means m and a covariance S that holds the
emulators' error and, where the targets are one realization of the model, its own variation: a
synthetic likelihood (Wood, 2010). Near a good fit the loss is the sum of their squares, for which
expectations have closed forms. What the exact loss adds to that sum is taken where the scores
probably lie given the targets, at (I + S)⁻¹ m. So the forms are exact for normal targets, and for
any target once S is small.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesdtr.calibration.targets.target_set import TargetSet
from bayesdtr.emulators.multioutput import VectorPosterior
from bayesdtr.runtime.arrays import Floats
from bayesdtr.runtime.chunks import chunks


@dataclass(frozen=True)
class EmulatedLoss:
    targets: TargetSet
    scores: VectorPosterior
    noise: Callable[[Floats], Floats] | None = None  # a realization's variances, given inputs

    def exact(self, components: Floats) -> Floats:
        return self.targets.loss(self.scores.reduction.values(components))

    def at_mean(self, inputs: Floats) -> Floats:
        return self.exact(self.scores.moments(inputs)[0])

    def expected(self, inputs: Floats) -> Floats:
        """The posterior mean of the loss; with absolute distances, roughly."""
        means, variances = self.scores.moments(inputs)
        spread = variances if self.targets.squared else np.sqrt(2 / np.pi * variances)
        return self.exact(means) + spread.sum(axis=1)

    def draws(self, inputs: Floats, normals: Floats) -> Floats:
        """The loss, (point, draw), for standard `normals` shaped (draw, component)."""
        means, variances = self.scores.moments(inputs)
        if not self.targets.quadratic:
            return self.exact(means[:, None] + np.sqrt(variances)[:, None] * normals)
        likely = means / (1 + variances)
        center = (means**2 - likely**2).sum(axis=1) + self.exact(likely)
        noise = 2 * (means * np.sqrt(variances)) @ normals.T + variances @ normals.T**2
        return np.maximum(center[:, None] + noise, 0)

    def variation(self, inputs: Floats) -> Floats:
        """The variances of the model's own that enter the likelihood, (point, component)."""
        return self.noise(inputs) if self.noise else np.zeros((len(inputs), len(self.scores.parts)))

    def moments(self, inputs: Floats) -> tuple[Floats, Floats]:
        """m and the diagonal of S."""
        means, variances = self.scores.moments(inputs)
        return means, variances + self.variation(inputs)

    def covariances(self, variances: Floats) -> Floats:
        """I + S, for each point."""
        sds = np.sqrt(variances)
        matrices = sds[:, :, None] * (self.scores.correlation * sds[:, None])
        np.einsum("nii->ni", matrices)[:] += 1
        return matrices

    def solve(self, variances: Floats, vectors: Floats) -> tuple[Floats, Floats]:
        """(I + S)⁻¹ times each point's vector, and log det (I + S)."""
        solved, volumes = vectors.copy(), np.empty(len(vectors))
        for rows in chunks(len(vectors), vectors.shape[1] ** 2):
            factors = np.linalg.cholesky(self.covariances(variances[rows]))
            x, pivots = solved[rows], factors.diagonal(axis1=1, axis2=2)
            # NumPy has no triangular solver for stacks, and SciPy's loops over them in Python.
            for i in range(x.shape[1]):
                x[:, i] = (x[:, i] - np.vecdot(factors[:, i, :i], x[:, :i])) / pivots[:, i]
            for i in reversed(range(x.shape[1])):
                x[:, i] -= np.vecdot(factors[:, i + 1 :, i], x[:, i + 1 :])
                x[:, i] /= pivots[:, i]
            volumes[rows] = 2 * np.log(pivots).sum(axis=1)
        return solved, volumes

    def misfit(self, means: Floats, variances: Floats) -> tuple[Floats, Floats]:
        """The loss that is left after allowing for S, and log det (I + S)."""
        likely, volumes = self.solve(variances, means)
        return self.exact(likely) + np.vecdot(likely, means - likely), volumes

    def log_likelihood(self, means: Floats, variances: Floats) -> Floats:
        """log E exp(-loss / 2), over the scores."""
        return -np.add(*self.misfit(means, variances)) / 2

    def deviances(self, inputs: Floats) -> Floats:
        """Each target value's share of a chi-square that allows for S, (point, value)."""
        means, variances = self.moments(inputs)
        likely = self.solve(variances, means)[0]
        scores = self.scores.reduction.values(likely)
        return self.targets.deviances(scores) + scores * (
            (means - likely) @ self.scores.reduction.basis
        )

    def pointwise(self, inputs: Floats) -> tuple[Floats, Floats]:
        """The likely scores, and what S adds to each value's log density given all the others
        (Bürkner, Gabry and Vehtari, 2021). Both are (point, value)."""
        means, variances = self.moments(inputs)
        reduction = self.scores.reduction
        scores, basis = reduction.values(self.solve(variances, means)[0]), reduction.basis
        precisions = np.empty_like(scores)
        for rows in chunks(len(inputs), basis.size):
            lost = np.eye(len(basis)) - np.linalg.inv(self.covariances(variances[rows]))
            precisions[rows] = np.maximum(1 - (basis * (lost @ basis)).sum(axis=1), 1e-15)
        return scores, (scores**2 * (1 - 1 / precisions) + np.log(precisions)) / 2

    def draw_scores(self, inputs: Floats, rng: np.random.Generator, *, informed: bool) -> Floats:
        """The components at each point, with the emulators' error. If the targets have `informed`
        that error too, a draw is conditioned on them, by Matheron's rule."""
        means, variances = self.scores.moments(inputs)
        sds = np.sqrt(variances)
        drawn = means + sds * self.scores.errors(len(inputs), rng)
        if not informed:
            return drawn
        surprise = self.solve(variances, rng.normal(drawn))[0]
        return drawn - sds * ((sds * surprise) @ self.scores.correlation)
