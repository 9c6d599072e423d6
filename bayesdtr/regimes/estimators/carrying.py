"""The compiled loop that carries a cohort forward under one regime, in every replicate.

A row's *mass* is the share of the population that it stands for under the regime, by clock. In each
period the weighted followers take all of it, and bring their own outcomes. Whatever they miss or
overdo on each arm is valued by the outcome models, and passed on by regression to those who went on
from that arm. With no followers, this is the g-formula.
"""

from typing import NamedTuple

import numpy as np

from bayesdtr.regimes.history.cohort import Cohort
from bayesdtr.regimes.history.course import Moves
from bayesdtr.regimes.nuisance.pooled.outcome import PeriodFits
from bayesdtr.regimes.rules.rule import Codes
from bayesdtr.runtime.arrays import Booleans, Floats, Integers


class Followers(NamedTuple):
    """The rows in which a patient still follows a regime. Every replicate has the same ones."""

    rows: Integers
    chance: Floats  # that the regime gives the arm received; 0 where it leaves that `natural`
    natural: Booleans
    state: Integers  # that the row moves to
    payoff: Floats
    survived: Booleans

    @classmethod
    def of(cls, cohort: Cohort, rows: Integers, clocks: Codes, codes: Codes) -> "Followers":
        course, own = cohort.course, (clocks[rows], codes[rows], cohort.arm[rows])
        return cls(
            rows,
            course.chances[own],
            course.natural[own[:2]],
            cohort.moves.state(own[2], course.next_clock[own]),
            cohort.payoff[rows],
            cohort.endings.survived[rows],
        )


def carry_forward(
    starts: Integers,
    received: Codes,
    codes: Codes,
    moves: Moves,
    followers: Followers,
    max_weight: float,
    weights: Floats,
    factors: Floats,
    fits: PeriodFits,
    columns: Floats,
    donors: Integers,
) -> Floats:
    """What each period adds to the value, shaped (replicate, period). The loops over all of a
    period's rows read plain slices and have no branches, so that they run on vectors."""
    sources, targets, tables, arms, clocks = moves
    replicates, patients, periods = len(weights), starts[1], len(starts) - 1
    increments, bounds = np.zeros((replicates, periods)), np.searchsorted(followers.rows, starts)
    masses = np.zeros((replicates, clocks.max() + 1, patients))
    masses[:, 0], paths = weights[:, :patients] / patients, np.ones((replicates, patients))
    chances, missed = np.zeros((len(tables), patients)), np.zeros((len(arms), patients))
    held, moments = np.zeros(patients), np.zeros(len(columns))
    for period in range(periods):
        start, stop = starts[period], starts[period + 1]
        size, going_on = stop - start, starts[min(period + 2, periods)] - stop
        code, own = codes[start:stop], received[start:stop]
        for move in range(len(tables)):
            table, chance = tables[move], chances[move]
            for row in range(size):
                chance[row] = table[code[row], own[row]]
        some = slice(bounds[period], bounds[period + 1])
        following, states = (followers.rows[some] - start).astype(np.uintp), followers.state[some]
        given, natural = followers.chance[some], followers.natural[some]
        payoff, survived = followers.payoff[some], followers.survived[some]

        for k in range(replicates):
            weight, mass, path, whole = weights[k, start:stop], masses[k], paths[k], 0.0
            for move in range(len(tables)):
                source, shares, chance = mass[sources[move]], missed[targets[move]], chances[move]
                for row in range(size):
                    shares[row] += source[row] * chance[row]
                    whole += source[row] * chance[row]
            mass.fill(0)

            inverse, during = factors[0, k, start:stop], factors[1, k, start:stop]
            after = factors[2, k, start:stop]
            total = surviving = continuing = increment = 0.0
            for index, row in enumerate(following):
                ratio = path[row] * during[row] * (given[index] * inverse[row] + natural[index])
                path[row] = ratio * after[row]
                held[index] = share = weight[row] * min(ratio, max_weight)
                total += share
                surviving += share * survived[index]
                continuing += share * after[row] * (row < going_on)
                increment += share * payoff[index]
            scale = whole / total if total > 0 else 0.0
            rescaled = surviving / continuing if continuing != 0 else 0.0
            increment *= scale
            for index, row in enumerate(following):
                share, state = held[index] * scale, states[index]
                missed[state, row] -= share
                mass[clocks[state], row] = share * after[row] * rescaled

            for state, arm in enumerate(arms):
                shares, target, donor = missed[state], mass[clocks[state]], donors[period, arm]
                if not shares.any():
                    continue
                expected = fits.expected[k, arm, start:stop]
                goes_on = fits.goes_on[k, arm, start:stop]
                for row in range(size):
                    increment += shares[row] * expected[row]
                    shares[row] *= goes_on[row]
                for column in range(len(columns)):
                    values, moment = columns[column, start:stop], 0.0
                    for row in range(size):
                        moment += shares[row] * values[row]
                    moments[column] = moment
                shares.fill(0)
                for column, loading in enumerate(fits.inverse_grams[k, period, donor] @ moments):
                    values = columns[column, start:stop]
                    for row in range(going_on):
                        shares[row] += loading * values[row]
                for row in range(going_on):
                    target[row] += shares[row] * weight[row] * (own[row] == donor)
                shares.fill(0)
            increments[k, period] = increment
    return increments
