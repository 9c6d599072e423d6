"""Regret, coverage and speed of `bd.learn`, with 20 candidates and 2,000 patients.

uv run python -m tests.studies.learned_rules regret|coverage|scores|growth [--data-sets 40]
uv run --isolated --group causal-peers python -m tests.studies.learned_rules peer|speed

`peer` stores the regrets of EconML's DRPolicyTree, to which `regret` compares ours.
"""

import argparse
import itertools
import time
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.stats import norm

import bayesdtr as bd
from bayesdtr.regimes.learning.bins import Bins
from bayesdtr.regimes.learning.fitters import TreeFitter
from bayesdtr.regimes.patients.layout import Layout
from bayesdtr.regimes.patients.table import Table
from bayesdtr.regimes.rules.open_rule import Trees
from bayesdtr.regimes.rules.rule import TextRule
from bayesdtr.runtime.seeds import stream
from bayesdtr.space.space import Space
from models.simulations import two_stage
from tests.studies.learning_mechanisms import DEVELOPMENT, REPORTED, by_arm

MECHANISMS = REPORTED | DEVELOPMENT
STORED = Path(__file__).with_name("policy_tree_regrets.csv")
POPULATION = 100_000
QUIETLY = {"progressbar": False, "compute": bd.Compute(cores=1)}


def data_set(name, index, patients=2000):
    return MECHANISMS[name].simulate(patients, stream(2027, name, index))


def study(name, data, form=bd.Tree):
    mechanism = MECHANISMS[name]
    stages = [
        bd.Stage(f"a{k + 1}", rule=form(mechanism.candidates(k)), propensity=each.confounders)
        for k, each in enumerate(mechanism.decisions)
    ]
    return bd.Study(data, "y", stages)


def as_function(text):
    def rule(data):
        bound = TextRule.read(text, Space({}), Layout(), 0).bind(
            Table(data), np.ones(len(data), bool), (0, 1, 2, 3), new=True
        )
        return bound(np.empty((1, 0)))[0]

    return rule


def population(name, rules):
    """The same patients on every call."""
    return MECHANISMS[name].simulate(POPULATION, stream(0, "population"), rules)


@cache
def untreated(name):
    data = population(name, [as_function("0")])
    return data, by_arm(MECHANISMS[name].decisions[0].effects, data)


def true_value(name, rules):
    if len(rules) > 1:
        return population(name, rules)["mean"].mean()
    data, effects = untreated(name)
    return data["mean"].mean() + effects[np.arange(POPULATION), rules[0](data)].mean()


def best_tree(data, columns, effects):
    everyone, arms = np.ones(len(data), bool), tuple(range(effects.shape[1]))
    trees = Trees({x: x for x in columns}, Table(data), everyone, arms, 2)
    leads = (effects[:, 1:] - effects[:, :1]).T
    return as_function(trees.text(TreeFitter(trees, Bins(trees)).fit(leads, 1.0 * everyone, 1, ())))


@cache
def best_value(name):
    """That of the best trees of depth 2, fitted to the population's true effects."""
    mechanism, (data, effects) = MECHANISMS[name], untreated(name)
    first = best_tree(data, mechanism.candidates(0), effects)
    if len(mechanism.decisions) == 1:
        return true_value(name, [first])
    for _ in range(2):
        data = population(name, [first])
        last = best_tree(
            data, mechanism.candidates(1), by_arm(mechanism.decisions[1].effects, data)
        )
        means = [population(name, [as_function(arm), last])["mean"] for arm in "01"]
        first = best_tree(data, mechanism.candidates(0), np.column_stack(means))
    return true_value(name, [first, last])


def econml_rules(name, data, seed, honest, fits):
    """With its default models. At an earlier stage it is given the later stage's true effects.

    Its scores take nearly all the time and do not depend on `honest`, so `fits` keeps them.
    """
    from econml.policy import DRPolicyTree, PolicyTree

    mechanism, outcome, rules = MECHANISMS[name], data["y"].to_numpy(), []
    for k, decision in reversed(list(enumerate(mechanism.decisions))):
        columns, arm = mechanism.candidates(k), data[f"a{k + 1}"].to_numpy()
        others = data[["a1", *(f"x{j}" for j in range(11, 21))]].to_numpy() if k else None
        if (key := outcome.tobytes()) not in fits:
            whole = DRPolicyTree(max_depth=2, random_state=seed)
            with patch.object(PolicyTree, "fit", autospec=True, side_effect=PolicyTree.fit) as fit:
                whole.fit(outcome, arm, X=data[columns].to_numpy(), W=others)
            fits[key] = fit.call_args.args
        final, inputs, scores = fits[key]
        tree = PolicyTree(**final.get_params() | {"honest": honest}).fit(inputs, scores)
        rules.insert(0, partial(lambda t, c, d: t.predict(d[c].to_numpy()), tree, columns))
        effects, rows = by_arm(decision.effects, data), np.arange(len(data))
        outcome = outcome + effects[rows, rules[0](data)] - effects[rows, arm]
    return rules


def peer(names, count):
    """Adds the data sets that are not stored yet."""
    rows = pd.read_csv(STORED).to_dict("records") if STORED.exists() else []
    stored = {(row["mechanism"], row["data set"]) for row in rows}
    for index, name in itertools.product(range(count), names):
        if (name, index) in stored:
            continue
        row, fits = {"mechanism": name, "data set": index}, {}
        for honest in (True, False):
            value = best_value(name)
            if name != "no effect":  # where every rule is the best
                value = true_value(
                    name, econml_rules(name, data_set(name, index), index, honest, fits)
                )
            row[f"honest={honest}"] = best_value(name) - value
        rows.append(row)
        pd.DataFrame(rows).round(5).to_csv(STORED, index=False)


def regret(names, count):
    rows = []
    for name in names:
        for index in range(count):
            texts = bd.learn(study(name, data_set(name, index)), bootstrap=0, **QUIETLY).rule_texts
            lost = best_value(name) - true_value(name, list(map(as_function, texts)))
            rows.append((name, index, lost, sum(text.count(" if ") for text in texts)))
    table = pd.DataFrame(rows, columns=["mechanism", "data set", "bayesdtr", "splits"])
    table["tailors"] = table["splits"] > 0
    if names[0] in REPORTED:
        table = table.merge(pd.read_csv(STORED))
    groups = table.drop(columns="data set").groupby("mechanism", sort=False)
    print(groups.agg(["mean", "sem"]).round(4).to_string(), groups.mean().mean(), sep="\n")


def coverage(names, count, replicates):
    """Prints the table so far after every tenth data set.

    The usual quantiles of few draws lie too close together. Weibull's do not, and so show what
    many replicates would cover.
    """
    rows = []
    for index, name in itertools.product(range(count), names):
        design = study(name, data_set(name, index))
        result = bd.learn(design, bootstrap=replicates, random_seed=index, **QUIETLY)
        truth = true_value(name, list(map(as_function, result.rule_texts)))
        draws = result.posterior()
        low, middle, high = np.quantile(draws["value"], [0.025, 0.5, 0.975])
        wide = np.quantile(draws["value"], [0.025, 0.975], method="weibull")
        covers = low <= truth <= high, wide[0] <= truth <= wide[1]
        gains = draws["gain"].drop_sel(comparator="observed care")
        claims = bool((gains.quantile(0.025, ["chain", "draw"]) > 0).all())
        rows.append((name, *covers, middle - truth, high - low, claims))
        if name == names[-1] and (index % 10 == 9 or index == count - 1):
            columns = ["mechanism", "covers", "Weibull's", "bias", "width", "gain"]
            table = pd.DataFrame(rows, columns=columns)
            print(index + 1, table.groupby("mechanism", sort=False).mean().round(3), flush=True)


def scores(_, count):
    """Linear scores on the two-stage problem, with its own columns and among 18 useless ones."""
    for useless, sets in ((0, count), (18, count // 5)):
        regrets = pd.Series([two_stage_scores(index, useless) for index in range(sets)])
        print(f"{useless} useless: {regrets.mean():.4f} ({regrets.sem():.4f})")


def two_stage_scores(index, useless):
    extra = {k: [f"n{k}_{j}" for j in range(useless)] for k in (1, 2)}

    def simulate(n, rng, rules=None):
        noise = pd.DataFrame(rng.normal(size=(n, 2 * useless)), columns=extra[1] + extra[2])
        policy = rules and (lambda k, known: rules[k - 1](noise.assign(**known)))
        return noise.join(two_stage.simulate(n, rng, policy))

    forms = {k: bd.LinearScore([f"l{k}", f"c{k}", *extra[k]]) for k in (1, 2)}
    stages = [bd.Stage(f"a{k}", rule=form, propensity=f"c{k}") for k, form in forms.items()]
    design = bd.Study(simulate(2000, stream(2028, "two-stage", index)), "u", stages)
    rules = list(map(as_function, bd.learn(design, bootstrap=0, **QUIETLY).rule_texts))
    return two_stage_regret(simulate(POPULATION, stream(0, "population"), rules))


def two_stage_regret(data):
    """From the best of all rules: the sum of the true effects that each decision forgoes."""

    def positive_part(mean):
        return mean * norm.cdf(mean) + norm.pdf(mean)

    first = data.c1 + positive_part(0.5 * data.l1 + 1) - positive_part(0.5 * data.l1)
    return np.mean(first * ((first > 0) - data.a1) + data.c2 * ((data.c2 > 0) - data.a2))


def cpu_seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def speed(names, _):
    from econml.policy import DRPolicyTree

    data = data_set(name := names[1], 0)
    columns = data[MECHANISMS[name].candidates(0)]

    def theirs():
        DRPolicyTree(max_depth=2).fit(data["y"], data["a1"], X=columns)

    bd.learn(study(name, data), bootstrap=0, **QUIETLY)
    print(f"The quicker of two fits: {min(cpu_seconds(theirs) for _ in range(2)):.1f} CPU seconds")
    print(f"500 replicates: {cpu_seconds(lambda: bd.learn(study(name, data), **QUIETLY)):.1f}")


def growth(names, _):
    for patients in (500, 2000, 8000, 32_000):
        design = study(names[1], data_set(names[1], 0, patients))
        print(patients, round(cpu_seconds(partial(bd.learn, design, bootstrap=10, **QUIETLY)), 2))


if __name__ == "__main__":
    studies = {each.__name__: each for each in (regret, coverage, scores, growth, peer, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--data-sets", type=int, default=40)
    parser.add_argument("--mechanisms", nargs="+", default=list(REPORTED), choices=MECHANISMS)
    parser.add_argument("--development", action="store_true")
    parser.add_argument("--replicates", type=int, default=200)
    given = parser.parse_args()
    studies["coverage"] = partial(coverage, replicates=given.replicates)
    studies[given.study](
        list(DEVELOPMENT) if given.development else given.mechanisms, given.data_sets
    )
